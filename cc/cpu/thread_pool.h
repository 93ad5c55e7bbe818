// Parallel loops on a pool that the caller provides.
#pragma once

#include <cstdint>
#include <functional>

namespace tfsc::cpu {

class ThreadPool {
 public:
  virtual ~ThreadPool() = default;
  // How many threads may work on one loop, the calling one included.
  virtual int threads() const = 0;
  // Runs work(0) before it returns. The other workers may run meanwhile, later or never.
  virtual void RunTogether(int workers, std::function<void(int)> work) = 0;
};

// A pool that takes work in a queue.
class QueuedPool : public ThreadPool {
 public:
  void RunTogether(int workers, std::function<void(int)> work) final;
  virtual void Schedule(std::function<void()> work) = 0;
};

// Starts a thread for each piece of work; for callers that have no pool.
class PlainThreads final : public QueuedPool {
 public:
  explicit PlainThreads(int threads) : threads_(threads) {}
  int threads() const override { return threads_; }
  void Schedule(std::function<void()> work) override;

 private:
  int threads_;
};

// Runs body(task, worker) for every task, where worker < workers identifies the thread.
// The caller works too, and never waits for a thread that has not begun a task: so a busy or
// blocked pool cannot deadlock it. If tasks throw, the lowest one's exception is rethrown.
void ParallelFor(ThreadPool& pool, int64_t workers, int64_t tasks,
                 const std::function<void(int64_t, int)>& body);

}  // namespace tfsc::cpu
