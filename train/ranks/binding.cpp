#include <algorithm>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <fstream>

#include <sched.h>
#include <unistd.h>

#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/train/ranks/binding.h>
#include <tessera/train/ranks/together.h>

namespace tessera {
namespace {

/// An affinity mask counts hardware threads, of which a core often has two.
int threads_per_core() {
  std::ifstream mask(text("/sys/devices/system/cpu/cpu{}/topology/thread_siblings", sched_getcpu()));
  int threads = 0;
  for (char digit = 0; mask >> digit;) {
    if (std::isxdigit(digit) != 0) threads += std::popcount(std::stoul(std::string{digit}, nullptr, 16));
  }
  return std::max(threads, 1);
}

bool bound_to_one_core() {
  const int core = threads_per_core();
  return usable_cores() <= core && sysconf(_SC_NPROCESSORS_CONF) > core;
}

}  // namespace

void warn_of_tight_binding(const Group& group) {
  const bool launched = group.size() > 1 || std::getenv("PMIX_RANK") != nullptr || std::getenv("PMI_RANK") != nullptr;
  if (!launched) return;
  const int64_t bound = sum_over_ranks(group, {bound_to_one_core()}).front();
  if (bound == 0) return;
  log_warning(
      "{} of {} ranks may use only one core, which starves their threads. Give mpirun --bind-to none, or srun more "
      "--cpus-per-task.",
      bound, group.size());
}

}  // namespace tessera
