// The caller of a loop works on it too, and waits only for pieces that were taken, never for threads to arrive. On a
// machine whose cores are busy with loaders or other ranks that matters: a team that meets at a barrier after every
// loop, as OpenMP's does, was measured to train ten times slower there.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdlib>
#include <exception>
#include <mutex>
#include <thread>

#include <pthread.h>
#include <sched.h>

#include <tessera/core/error.h>
#include <tessera/core/threads.h>

namespace tessera {
namespace {

using Body = std::function<void(int64_t, int64_t)>;

/// How long an idle worker stays awake. The next loop of a step comes sooner, and waking takes about as long.
constexpr std::chrono::microseconds alert_time{200};

thread_local bool inside_loop = false;

std::atomic<int>& thread_count() {
  static std::atomic<int> count = [] {
    const char* chosen = std::getenv("OMP_NUM_THREADS");
    const auto number = chosen != nullptr ? std::strtol(chosen, nullptr, 10) : 0;
    return number > 0 ? static_cast<int>(std::min(number, 1024L)) : usable_cores();
  }();
  return count;
}

class Loop {
 public:
  Loop(int64_t count, int64_t grain, int threads, const Body& body)
      : count_(count), grain_(grain), pieces_((count + grain - 1) / grain), threads_(threads), body_(body) {}

  int threads() const { return threads_; }

  /// Takes runs of adjacent pieces, long at first and shorter towards the end, until none is left.
  void work() {
    for (int64_t first = next_; first < pieces_; first = next_) {
      const int64_t last = first + std::max<int64_t>((pieces_ - first) / (2 * threads_), 1);
      if (!next_.compare_exchange_strong(first, last)) continue;
      try {
        for (int64_t piece = first; piece < last; ++piece)
          body_(piece * grain_, std::min((piece + 1) * grain_, count_));
      } catch (...) {
        if (!failed_.exchange(true)) error_ = std::current_exception();
      }
      done_ += last - first;
    }
  }

  void finish() {
    while (done_ < pieces_) std::this_thread::yield();
    if (error_) std::rethrow_exception(std::exchange(error_, nullptr));
  }

 private:
  int64_t count_;
  int64_t grain_;
  int64_t pieces_;
  int threads_;
  const Body& body_;  // a late worker finds no piece, and so never touches it
  std::atomic<int64_t> next_ = 0;
  std::atomic<int64_t> done_ = 0;
  std::atomic<bool> failed_ = false;
  std::exception_ptr error_;
};

class Pool {
 public:
  /// Workers turn to the latest loop. An earlier one, of another thread, is finished by its caller.
  void announce(const std::shared_ptr<Loop>& loop) {
    {
      const std::scoped_lock lock(mutex_);
      while (workers_ + 1 < loop->threads()) std::thread(&Pool::serve, this, ++workers_).detach();
      latest_ = loop;
      ++announcements_;
    }
    wake_.notify_all();
  }

 private:
  [[noreturn]] void serve(int number) {
    inside_loop = true;
    for (int64_t seen = 0;;) {
      const auto deadline = std::chrono::steady_clock::now() + alert_time;
      while (announcements_ == seen && std::chrono::steady_clock::now() < deadline) std::this_thread::yield();
      std::unique_lock lock(mutex_);
      wake_.wait(lock, [&] { return announcements_ != seen && number < latest_->threads(); });
      seen = announcements_;
      const std::shared_ptr<Loop> loop = latest_;
      lock.unlock();
      loop->work();
    }
  }

  std::mutex mutex_;
  std::condition_variable wake_;
  std::shared_ptr<Loop> latest_;
  std::atomic<int64_t> announcements_ = 0;
  int workers_ = 0;
};

/// Never destroyed: its workers sleep until the process ends. A forked child has none of them, and one may have held
/// the lock, so it starts afresh.
Pool& thread_pool() {
  static Pool* pool = [] {
    pthread_atfork(nullptr, nullptr, [] { new (&thread_pool()) Pool; });
    return new Pool;
  }();
  return *pool;
}

}  // namespace

int usable_cores() {
  cpu_set_t mask;
  if (sched_getaffinity(0, sizeof mask, &mask) == 0) return CPU_COUNT(&mask);
  return std::max(static_cast<int>(std::thread::hardware_concurrency()), 1);
}

int cpu_threads() { return thread_count(); }

void set_cpu_threads(int count) {
  require(count >= 1, "set_cpu_threads: the count is {}, but must be at least 1", count);
  thread_count() = count;
}

void parallel_for(int64_t count, int64_t grain, const Body& body) {
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain || cpu_threads() == 1 || inside_loop) {
    for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(begin + grain, count));
    return;
  }
  const auto loop = std::make_shared<Loop>(count, grain, cpu_threads(), body);
  thread_pool().announce(loop);
  inside_loop = true;
  loop->work();
  inside_loop = false;
  loop->finish();
}

}  // namespace tessera
