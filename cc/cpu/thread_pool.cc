#include "cc/cpu/thread_pool.h"

#include <algorithm>
#include <atomic>
#include <cfenv>
#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <thread>

namespace tfsc::cpu {
namespace {

// Shared, because a helper may first run after the loop has returned. It then finds no task.
class Loop {
 public:
  Loop(int64_t tasks, const std::function<void(int64_t, int)>& body)
      : tasks_(tasks), body_(body), first_failed_(tasks) {}

  void Work(int worker) {
    int64_t count = 0;
    for (int64_t task; (task = next_.fetch_add(1)) < tasks_; ++count) {
      if (task < first_failed_.load()) Run(task, worker);
    }
    if (count > 0 && finished_.fetch_add(count) + count == tasks_) {
      std::lock_guard lock(mutex_);
      all_finished_.notify_one();
    }
  }

  void Wait() {
    std::unique_lock lock(mutex_);
    all_finished_.wait(lock, [&] { return finished_.load() == tasks_; });
    if (error_) std::rethrow_exception(std::move(error_));
  }

 private:
  void Run(int64_t task, int worker) {
    try {
      body_(task, worker);
    } catch (...) {
      std::lock_guard lock(mutex_);
      if (task < first_failed_.load()) {
        first_failed_ = task;
        error_ = std::current_exception();
      }
    }
  }

  const int64_t tasks_;
  const std::function<void(int64_t, int)>& body_;
  std::atomic<int64_t> next_{0}, finished_{0}, first_failed_;
  std::mutex mutex_;
  std::condition_variable all_finished_;
  std::exception_ptr error_;
};

}  // namespace

void QueuedPool::RunTogether(int workers, std::function<void(int)> work) {
  try {
    for (int worker = 1; worker < workers; ++worker) Schedule([work, worker] { work(worker); });
  } catch (const std::exception&) {
    // Helpers that did start refer to the loop's body, so it must finish, with fewer threads.
  }
  work(0);
}

void PlainThreads::Schedule(std::function<void()> work) { std::thread(std::move(work)).detach(); }

void ParallelFor(ThreadPool& pool, int64_t workers, int64_t tasks,
                 const std::function<void(int64_t, int)>& body) {
  workers = std::min(workers, tasks);
  if (workers <= 1) {
    for (int64_t task = 0; task < tasks; ++task) body(task, 0);
    return;
  }
  const auto loop = std::make_shared<Loop>(tasks, body);
  // TensorFlow's threads flush subnormals to zero. Helpers must compute as the caller would.
  std::fenv_t callers;
  std::fegetenv(&callers);
  pool.RunTogether(workers, [loop, callers](int worker) {
    std::fenv_t own;
    std::fegetenv(&own);
    std::fesetenv(&callers);
    loop->Work(worker);
    std::fesetenv(&own);
  });
  loop->Wait();
}

}  // namespace tfsc::cpu
