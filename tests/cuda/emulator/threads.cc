// The scheduler. It is compiled without sanitizers, which would object to its switching of stacks.
#include <cuda_runtime.h>
#include <ucontext.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <numeric>
#include <random>
#include <vector>

dim3 threadIdx, blockIdx, gridDim;

namespace emulator {
namespace {

constexpr unsigned kWarp = 32, kMostThreads = 1024;
constexpr size_t kStackBytes = 256 << 10;

enum class State { kAtWarp, kAtBlock, kDone };

// swapcontext makes a system call, so it only starts a fiber. These jumps do the rest.
using Position = void* [5];

struct SharedAccess {
  uint32_t at, bytes;
};

struct Fiber {
  Position position;
  std::unique_ptr<char[]> stack;
  State state;
  uint64_t value;
  WarpInstruction instruction;
  std::vector<SharedAccess> accesses;
  AsyncCopies copies;
};

Fiber fibers[kMostThreads];
Position scheduler;
const std::function<void()>* running;
uint64_t warp_values[kWarp];
bool block_vote;

[[gnu::noipa]] void Jump(Position to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void Switch(Position from, Position to) {
  if (!__builtin_setjmp(from)) Jump(to);
}

void Wait(State state, uint64_t value, WarpInstruction instruction = nullptr) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  self.value = value;
  self.instruction = instruction;
  Switch(self.position, scheduler);
}

void RunThreadsForEver() {
  while (true) {
    (*running)();
    Demand(OwnCopies().waiting.empty(), "A thread ended without waiting for its copies.");
    Wait(State::kDone, 0);
  }
}

[[gnu::noipa]] void Start(Fiber& fiber) {
  static ucontext_t context;
  fiber.stack.reset(new char[kStackBytes]);
  getcontext(&context);
  // Stacks that all began at one place in a page would share a few sets of the cache.
  context.uc_stack = {fiber.stack.get(), 0, kStackBytes - (&fiber - fibers) % 64 * 320};
  makecontext(&context, RunThreadsForEver, 0);
  if (!__builtin_setjmp(scheduler)) setcontext(&context);
}

std::vector<unsigned> InOrder(unsigned count) {
  std::vector<unsigned> order(count);
  std::iota(order.begin(), order.end(), 0);
  const int choice = emulator_controls.order;
  if (choice == 1) std::reverse(order.begin(), order.end());
  if (choice > 1) std::shuffle(order.begin(), order.end(), std::mt19937(choice));
  return order;
}

// Shared memory is 128 bytes wide. It serves as many lanes at a time as would fill that width, and
// takes a turn for each different address that they have at one place along it.
int ConflictsOf(const Fiber* lanes, size_t nth, uint32_t bytes) {
  constexpr uint32_t kWidth = 128;
  const int shift = __builtin_ctz(std::max(bytes, 4u));
  const unsigned at_once = kWidth >> shift;
  int conflicts = 0;
  for (unsigned first = 0; first < kWarp; first += at_once) {
    uint32_t seen[kWarp][kWarp];
    uint8_t counts[kWarp] = {}, turns = 1;
    for (unsigned lane = first; lane < first + at_once; ++lane) {
      if (nth >= lanes[lane].accesses.size()) continue;
      const uint32_t unit = lanes[lane].accesses[nth].at >> shift, place = unit & (at_once - 1);
      uint32_t* const end = seen[place] + counts[place];
      if (std::find(seen[place], end, unit) != end) continue;
      *end = unit;
      turns = std::max(turns, ++counts[place]);
    }
    conflicts += turns - 1;
  }
  return conflicts;
}

void CountBankConflicts(Fiber* lanes) {
  const auto& longest = std::max_element(lanes, lanes + kWarp, [](const Fiber& a, const Fiber& b) {
                          return a.accesses.size() < b.accesses.size();
                        })->accesses;
  if (longest.empty()) return;
  int conflicts = 0;
  for (size_t nth = 0; nth < longest.size(); ++nth) {
    conflicts += ConflictsOf(lanes, nth, longest[nth].bytes);
  }
  emulator_counts.bank_conflicts += conflicts;
  for (unsigned lane = 0; lane < kWarp; ++lane) lanes[lane].accesses.clear();
}

// Until the warp ends or meets a block's barrier.
void RunWarp(unsigned warp, const std::vector<unsigned>& lanes) {
  Fiber* const own = fibers + warp * kWarp;
  while (true) {
    for (const unsigned lane : lanes) {
      threadIdx.x = warp * kWarp + lane;
      own[lane].stack ? Switch(scheduler, own[lane].position) : Start(own[lane]);
    }
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      Demand(own[lane].state == own[0].state && own[lane].instruction == own[0].instruction,
             "Some lanes of a warp missed a barrier.");
      warp_values[lane] = own[lane].value;
    }
    if (emulator_controls.counts_bank_conflicts) CountBankConflicts(own);
    if (own[0].state != State::kAtWarp) return;
    if (own[0].instruction) own[0].instruction(reinterpret_cast<void* const*>(warp_values));
  }
}

}  // namespace

void Demand(bool condition, const char* rule) {
  if (condition) return;
  std::fprintf(stderr, "CUDA emulator: %s\n", rule);
  std::abort();
}

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& begin_block,
             const std::function<void()>& kernel) {
  Demand(threads > 0 && threads <= kMostThreads && threads % kWarp == 0,
         "A block must have 1 to 32 whole warps.");
  const auto warps = InOrder(threads / kWarp), lanes = InOrder(kWarp);
  running = &kernel;
  gridDim.x = blocks;
  for (const unsigned block : InOrder(blocks)) {
    blockIdx.x = block;
    begin_block();
    do {
      for (const unsigned warp : warps) RunWarp(warp, lanes);
      block_vote = false;
      for (unsigned thread = 0; thread < threads; ++thread) {
        Demand(fibers[thread].state == fibers[0].state, "Some warps missed a barrier.");
        block_vote |= fibers[thread].value != 0;
      }
    } while (fibers[0].state != State::kDone);
  }
}

bool SyncBlock(bool vote) {
  Wait(State::kAtBlock, vote);
  return block_vote;
}

const uint64_t* SyncWarp(uint64_t value) {
  Wait(State::kAtWarp, value);
  return warp_values;
}

void RunTogether(WarpInstruction instruction, void* own) {
  Wait(State::kAtWarp, reinterpret_cast<uint64_t>(own), instruction);
}

void NoteSharedAccess(uint32_t at, uint32_t bytes) {
  fibers[threadIdx.x].accesses.push_back({at, bytes});
}

AsyncCopies& OwnCopies() { return fibers[threadIdx.x].copies; }

}  // namespace emulator
