// The back ends under `Group`.
#pragma once

#include <algorithm>
#include <memory>

#include <tessera/distributed/group.h>

namespace tessera {

/// One checked call, on contiguous tensors. They are the same tensor for an all-reduce in place.
struct Collective {
  enum class Kind { all_reduce, broadcast, all_gather, reduce_scatter };

  Kind kind;
  Tensor input;
  Tensor output;
  ReduceOp op = ReduceOp::sum;
  int root = 0;

  /// The elements that a back end is told of: one rank's share, where there are shares.
  int64_t count() const { return std::min(input.numel(), output.numel()); }
};

/// "all_reduce (max) of float32[3] on a GPU": the same on every rank that makes the same call.
std::string to_string(const Collective& call);

/// Carries CPU tensors, and knows who is in the group.
class HostTransport {
 public:
  virtual ~HostTransport() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  /// Whether it finished within `seconds`. If not, the transport is of no further use.
  virtual bool run(const Collective& call, double seconds) = 0;
  virtual std::unique_ptr<HostTransport> split(int color, int key) = 0;
  virtual std::unique_ptr<HostTransport> split_by_host() = 0;
};

/// Carries CUDA tensors.
class GpuTransport {
 public:
  virtual ~GpuTransport() = default;

  /// Queues the call on the current stream. If it fails there, or outlasts the group's time-out, the stall handler is
  /// told.
  virtual void run(const Collective& call) = 0;
  /// Whether a graph is being captured from the current stream.
  virtual bool capturing() const = 0;
};

/// MPI's world, if `launched` or if the program has started MPI; else null.
std::unique_ptr<HostTransport> mpi_world(bool launched);
void finalize_mpi_at_any_exit();

std::unique_ptr<GpuTransport> start_nccl(Communicator& host, Device device);

/// Tells apart the GPUs of a cluster.
std::string gpu_identity(Device device);

/// The message for an `action` that has waited for too long.
std::string timed_out(const std::string& action, double seconds);
/// Gives it, or another, to the stall handler.
void report_stall(const std::string& message);

}  // namespace tessera
