// What concerns the launched job as a whole.
//
// If Tessera started MPI, it shuts it down when the process exits with status 0, or after `end_job_together`.
// Otherwise it does not wait for the other ranks, so the launcher ends them: to end a job, one rank need only return
// from `main`.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include <tessera/distributed/group.h>

namespace tessera {

/// What every rank throws when they call different collectives. The group can still be used.
class RanksDisagree : public Error {
 public:
  using Error::Error;
};

/// For a rank that has caught `error` while the others may be on their way to a collective on the CPU. That collective
/// fails, so that they call this too. All then get the first true cause, as a `SharedFailure`. A rank that the others
/// do not join within half a minute gets its own `error` back.
std::exception_ptr share_failure(const Group& group, const std::exception_ptr& error);

struct GpuChoice {
  Device device;
  /// If any two ranks of the group chose one GPU, a host where they did, as in "node7 has 3 ranks but 1 GPU".
  std::string crowding;
};

/// The GPU of this rank's place on its host, or its only visible one. Every rank calls it, and has a usable GPU.
GpuChoice choose_gpu(const Group& group);

/// Lets ranks share a GPU, by making NCCL take each for another host. That proves results, never speed. Every rank
/// calls it before the first collective on a GPU.
void let_ranks_share_gpus(const Group& world);

/// A collective on the CPU, or one that is not replayed, throws at its group's time-out. One that is stuck on a GPU
/// cannot be called back, so a watching thread gives `handler` a message that names it. The first handler logs it; a
/// program will usually go on to end the process.
void set_stall_handler(std::function<void(const std::string& message)> handler);

/// Has MPI shut down at exit whatever the status, so that a launcher does not take a clean stop for a crash. Every rank
/// of the world calls it.
void end_job_together();

/// Warns if a launcher has bound some rank to one core of a host that has more. Every rank calls it.
void warn_of_tight_binding(const Group& group);

}  // namespace tessera
