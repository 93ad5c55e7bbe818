// Many callers share one manager and one pool of memory. Their helpers come from a pool of threads
// that the callers themselves fill, as TensorFlow's can be.
#include <condition_variable>
#include <cstring>
#include <deque>
#include <future>
#include <thread>

#include "cc/core/point_cloud.h"
#include "cc/cpu/backend.h"
#include "cc/cpu/block_pool.h"
#include "cc/cpu/memory.h"
#include "tests/native/exercise.h"

namespace tfsc::testing {
namespace {

constexpr int kCallers = 6;

class FixedPool final : public cpu::QueuedPool {
 public:
  explicit FixedPool(int size) {
    for (int i = 0; i < size; ++i) threads_.emplace_back([this] { Serve(); });
  }

  ~FixedPool() {
    for (size_t i = 0; i < threads_.size(); ++i) Schedule(nullptr);
    for (std::thread& thread : threads_) thread.join();
  }

  int threads() const override { return 4; }  // however few are free

  void Schedule(std::function<void()> work) override {
    std::lock_guard lock(mutex_);
    queue_.push_back(std::move(work));
    ready_.notify_one();
  }

 private:
  void Serve() {
    while (true) {
      std::unique_lock lock(mutex_);
      ready_.wait(lock, [&] { return !queue_.empty(); });
      const auto work = std::move(queue_.front());
      queue_.pop_front();
      lock.unlock();
      if (!work) return;
      work();
    }
  }

  std::mutex mutex_;
  std::condition_variable ready_;
  std::deque<std::function<void()>> queue_;
  std::vector<std::thread> threads_;
};

std::shared_ptr<PointCloud> MakeCloud(Backend& backend, int seed) {
  const Array<double> positions(backend, 2 * 3000);
  uint32_t state = seed;
  for (double& value : positions) value = ((state = state * 1664525 + 1013904223) >> 16) / 1000.0;
  return std::make_shared<PointCloud>(backend, positions, Array<int32_t>(), std::vector{1.0, 1.0});
}

void UseCloud(Backend& backend, PointCloud& cloud, int caller) {
  const Stride unit{1, 1}, coarse{2, 2};
  const Offsets cross{-1, 0, 0, -1, 0, 0, 0, 1, 1, 0}, cell{0, 0, 0, 1, 1, 0, 1, 1};
  Manager& shared = *cloud.manager();
  const auto own = MakeCloud(backend, caller)->manager();  // whose end removes maps from `shared`
  const auto united = Manager::Union(backend, {&shared, own.get()}, unit);
  const auto grown = shared.Expand(backend, coarse, unit, cell, {});
  ExerciseMap(backend, *shared.KernelMap(backend, unit, shared, unit, cross), 32, 64);
  for (const auto& map :
       {shared.KernelMap(backend, unit, shared, coarse, cell),
        shared.KernelMap(backend, unit, *united, unit, cross),
        own->KernelMap(backend, unit, shared, unit, cross),
        grown->KernelMap(backend, unit, shared, coarse, cell), shared.BatchMap(backend, coarse),
        cloud.VoxelMap(backend, shared, coarse, true)}) {
    ExerciseMap(backend, *map, 3, 5);
  }
  cloud.CornerWeights(backend, coarse, FloatType::kFloat32);

  const int64_t rows = 9000, channels = 24;
  const auto x = Pattern(backend, rows * channels, 1), gamma = Pattern(backend, channels, 2);
  const Array<float> y(backend, x.size()), vectors(backend, 4 * channels);
  float *const mean = vectors.data(), *const variance = mean + channels;
  const Normalization job{FloatType::kFloat32, rows,         channels, x.data(), mean, variance,
                          gamma.data(),        gamma.data(), nullptr,  1e-3,     true};
  backend.Moments(job, mean, variance);
  backend.Normalize(job, y.data());
  backend.NormalizeBackward(job,
                            {y.data(), true, y.data(), mean + 2 * channels, mean + 3 * channels});
}

// Blocks that overlapped would spoil each other's marks.
void UseBlocks(cpu::BlockPool& pool, int caller) {
  std::deque<std::pair<char*, size_t>> held;
  for (size_t i = 0; i < 200 || !held.empty(); ++i) {
    if (i < 200) {
      const size_t bytes = i == 100 ? 300 << 20 : 1 + (i * 7919 + caller * 104729) % 1000 * 9000;
      char* const block = static_cast<char*>(pool.Take(bytes));
      block[0] = block[bytes - 1] = caller + 1;
      held.emplace_back(block, bytes);
      if (held.size() < 8) continue;
    }
    std::swap(held[i % held.size()], held.back());
    const auto [block, bytes] = held.back();
    Expect(block[0] == caller + 1 && block[bytes - 1] == caller + 1, "A block keeps its bytes.");
    block[0] = block[bytes - 1] = 0;
    pool.Give(block);
    held.pop_back();
  }
}

void Stress(int threads) {
  cpu::HeapAllocator allocator;
  cpu::BlockPool blocks;
  FixedPool pool(threads);
  cpu::CpuBackend backend(allocator, pool);
  const auto cloud = MakeCloud(backend, 100);
  std::vector<std::future<void>> calls;
  for (int caller = 0; caller < kCallers; ++caller) {
    const auto call = std::make_shared<std::packaged_task<void()>>([&, caller] {
      UseCloud(backend, *cloud, caller);
      UseBlocks(blocks, caller);
    });
    calls.push_back(call->get_future());
    if (caller % 2) {
      pool.Schedule([call] { (*call)(); });
    } else {
      calls.push_back(std::async(std::launch::async, [call] { (*call)(); }));
    }
  }
  for (auto& call : calls) call.get();
}

}  // namespace
}  // namespace tfsc::testing

int main() {
  for (const int threads : {1, 6}) tfsc::testing::Stress(threads);
}
