#include <algorithm>
#include <atomic>
#include <exception>

#include <omp.h>

#include <tessera/core/error.h>
#include <tessera/core/threads.h>

namespace tessera {
namespace {

std::atomic<int>& thread_count() {
  static std::atomic<int> count = omp_get_max_threads();
  return count;
}

}  // namespace

int cpu_threads() { return thread_count(); }

void set_cpu_threads(int count) {
  require(count >= 1, "set_cpu_threads: the count is {}, but must be at least 1", count);
  thread_count() = count;
}

void parallel_for(int64_t count, int64_t grain, const std::function<void(int64_t, int64_t)>& body) {
  grain = std::max<int64_t>(grain, 1);
  if (count <= grain || cpu_threads() == 1 || omp_in_parallel() != 0) {
    for (int64_t begin = 0; begin < count; begin += grain) body(begin, std::min(begin + grain, count));
    return;
  }
  std::exception_ptr error;
  // Guided: threads start on long runs of adjacent pieces, and one that loses its core delays the others little.
#pragma omp parallel for schedule(guided) num_threads(cpu_threads())
  for (int64_t begin = 0; begin < count; begin += grain) {
    try {
      body(begin, std::min(begin + grain, count));
    } catch (...) {
#pragma omp critical
      error = std::current_exception();
    }
  }
  if (error) std::rethrow_exception(error);
}

}  // namespace tessera
