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

struct Fiber {
  Position position;
  std::unique_ptr<char[]> stack;
  State state;
  uint64_t value;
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

void Wait(State state, uint64_t value) {
  Fiber& self = fibers[threadIdx.x];
  self.state = state;
  self.value = value;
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

// Until the warp ends or meets a block's barrier.
void RunWarp(unsigned warp, const std::vector<unsigned>& lanes) {
  Fiber* const own = fibers + warp * kWarp;
  while (true) {
    for (const unsigned lane : lanes) {
      threadIdx.x = warp * kWarp + lane;
      own[lane].stack ? Switch(scheduler, own[lane].position) : Start(own[lane]);
    }
    for (unsigned lane = 0; lane < kWarp; ++lane) {
      Demand(own[lane].state == own[0].state, "Some lanes of a warp missed a barrier.");
      warp_values[lane] = own[lane].value;
    }
    if (own[0].state != State::kAtWarp) return;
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

AsyncCopies& OwnCopies() { return fibers[threadIdx.x].copies; }

}  // namespace emulator
