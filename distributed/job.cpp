#include <algorithm>
#include <array>
#include <bit>
#include <cctype>
#include <cstdlib>
#include <fstream>
#include <mutex>
#include <set>

#include <sched.h>
#include <unistd.h>

#include <tessera/core/log.h>
#include <tessera/core/threads.h>
#include <tessera/distributed/collectively.h>
#include <tessera/distributed/communicator.h>
#include <tessera/distributed/job.h>

namespace tessera {
namespace {

struct StallHandler {
  std::mutex mutex;
  std::function<void(const std::string&)> call = [](const std::string& message) {
    log_message(LogLevel::error, message);
  };
};

StallHandler& stall_handler() {
  static auto& handler = *new StallHandler;  // never destroyed: a watching thread may outlive `main`
  return handler;
}

std::string host_name() {
  std::array<char, 256> name{};
  gethostname(name.data(), name.size() - 1);
  return name.data();
}

/// How many tasks the launcher says that it started, and the variable that says so. Where launchers are nested the
/// inner one counts, so the order matters.
std::pair<int64_t, std::string_view> launched_tasks() {
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "WORLD_SIZE", "SLURM_STEP_NUM_TASKS"}) {
    const char* value = std::getenv(name);
    if (value == nullptr || (std::string_view(name) == "WORLD_SIZE" && std::getenv("RANK") == nullptr)) continue;
    return {std::strtol(value, nullptr, 10), name};
  }
  return {1, ""};
}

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

std::shared_ptr<Communicator> find_world() {
  std::unique_ptr<HostTransport> host;
  if constexpr (TESSERA_WITH_MPI) {
    constexpr std::array signs{"OMPI_COMM_WORLD_SIZE", "PMIX_RANK", "PMI_RANK"};
    host = mpi_world(std::any_of(signs.begin(), signs.end(), std::getenv));
  }
  auto world = std::make_shared<Communicator>(std::move(host));
  const auto [tasks, variable] = launched_tasks();
  require<InputError>(tasks <= 1 || world->size() > 1,
                      "the launcher started {} tasks ({}), but each sees a world of one: {}.", tasks, variable,
                      TESSERA_WITH_MPI ? "use the mpirun of the MPI that Tessera was built with, or srun --mpi=pmix"
                                       : "Tessera was built without MPI");
  return world;
}

std::exception_ptr share_failure(const Group& group, const std::exception_ptr& error) {
  constexpr double patience_seconds = 30;
  const auto rethrow_if_a_cause = [&] {
    try {
      std::rethrow_exception(error);
    } catch (const RanksDisagree&) {
      return;  // it only follows from another rank's failure
    } catch (const std::exception&) {
      try {
        group.all_reduce(zeros({0, 1, 2, 3}));  // of a shape that no other rank is waiting with
      } catch (const Error&) {                  // NOLINT(bugprone-empty-catch): to disagree is its purpose
      }
      throw;
    }
  };
  const double timeout = group.timeout();
  group.set_timeout(std::min(timeout, patience_seconds));
  std::exception_ptr result = error;
  try {
    run_collectively(group, rethrow_if_a_cause);
  } catch (const std::exception&) {
    result = std::current_exception();
  }
  group.set_timeout(timeout);
  return result;
}

GpuChoice choose_gpu(const Group& group) {
  require(cuda_available(), "choose_gpu: {}", cuda_support().obstacle);
  const Group host = group.split_by_host();
  GpuChoice choice{Device::cuda(host.rank() % cuda_support().devices)};
  std::string identity = to_string(choice.device);
  // Ranks may each see another GPU as number 0.
  if constexpr (TESSERA_WITH_NCCL) identity = gpu_identity(choice.device);

  const std::vector<std::string> chosen = host.all_gather_text(identity);
  const auto gpus = std::ssize(std::set(chosen.begin(), chosen.end()));
  const std::string own = text("{} has {} ranks but {} GPU{}", host_name(), host.size(), gpus, gpus == 1 ? "" : "s");
  for (const std::string& crowding : group.all_gather_text(gpus < host.size() ? own : "")) {
    if (choice.crowding.empty()) choice.crowding = crowding;
  }
  return choice;
}

void let_ranks_share_gpus(const Group& world) {
  setenv("NCCL_HOSTID", text("{}-rank-{}", host_name(), world.rank()).c_str(), 1);
  setenv("NCCL_IB_DISABLE", "1", 0);
  if (world.split_by_host().size() == world.size()) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
}

void set_stall_handler(std::function<void(const std::string&)> handler) {
  const std::scoped_lock lock(stall_handler().mutex);
  stall_handler().call = std::move(handler);
}

void report_stall(const std::string& message) {
  const std::scoped_lock lock(stall_handler().mutex);
  if (stall_handler().call) stall_handler().call(message);
}

void end_job_together() {
  if constexpr (TESSERA_WITH_MPI) finalize_mpi_at_any_exit();
}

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
