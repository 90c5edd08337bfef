#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tessera/core/stream.h>
#include <tessera/core/tensor.h>

namespace tessera {

enum class ReduceOp { sum, prod, max, min };

class Communicator;

/// A collective that runs on its group's own stream. It keeps the buffers alive, and waits when it is destroyed.
class Transfer {
 public:
  Transfer(Tensor input, Tensor result, Event done);
  Transfer(Transfer&&) noexcept = default;
  Transfer& operator=(Transfer&&) = delete;
  ~Transfer();

  /// Holds back the current stream until the result is there, without blocking the host, and returns it.
  Tensor wait();

 private:
  Tensor input_;
  Tensor result_;
  Event done_;
};

/// A handle on one communicator. NCCL carries its CUDA tensors, and MPI its CPU tensors.
///
/// Every rank makes the same calls in the same order, from one thread at a time, with tensors of one type and shape.
/// Ranks that disagree all get an error. Gradients are those of the sum of the ranks' objectives.
class Group {
 public:
  /// This process alone.
  Group();
  /// Every process that the launcher started, or without one this process alone. It starts MPI unless the program
  /// has. A launcher whose tasks cannot find each other is an `InputError`.
  static Group world();

  int rank() const;
  int size() const;

  /// Independent groups: of the same ranks; of those with the same `color`, ordered by `key` and then by rank; and of
  /// those on this host. They start with this one's time-out.
  Group duplicate() const;
  Group split(int color, int key = 0) const;
  Group split_by_host() const;

  /// How long a collective may wait for the other ranks; at first 10 minutes. See `set_stall_handler` too.
  double timeout() const;
  void set_timeout(double seconds) const;

  /// A new tensor, or `out`, which may be `x`. Only `sum` into a new tensor has a gradient.
  Tensor all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum, const Tensor& out = {}) const;
  /// The root's `x`, in a new tensor.
  Tensor broadcast(const Tensor& x, int root = 0) const;
  /// The ranks' rows, joined along axis 0.
  Tensor all_gather(const Tensor& x) const;
  /// This rank's share of the rows of the sum.
  Tensor reduce_scatter(const Tensor& x) const;

  /// The same on the group's own stream, after what the current stream has been given. On the CPU they finish at once.
  Transfer start_all_reduce(const Tensor& x, ReduceOp op = ReduceOp::sum, const Tensor& out = {}) const;
  Transfer start_broadcast(const Tensor& x, int root = 0) const;
  Transfer start_all_gather(const Tensor& x) const;
  Transfer start_reduce_scatter(const Tensor& x) const;

  /// Makes the group's stream wait for the current one, and the current stream for the group's. Neither blocks the
  /// host.
  void sync_compute_stream(Device device) const;
  void sync_comm_stream(Device device) const;

  /// Between the hosts, and never replayed by a graph: waiting for every rank, and every rank's text, of any length.
  void barrier() const;
  std::vector<std::string> all_gather_text(const std::string& own) const;

 private:
  explicit Group(std::shared_ptr<Communicator> communicator) : communicator_(std::move(communicator)) {}

  std::shared_ptr<Communicator> communicator_;
};

}  // namespace tessera
