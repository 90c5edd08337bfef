#include <algorithm>
#include <cstdlib>

#include <tessera/core/autograd.h>
#include <tessera/distributed/communicator.h>
#include <tessera/distributed/group.h>
#include <tessera/ops/checks.h>

namespace tessera {
namespace {

using Kind = Collective::Kind;

/// For contiguous tensors of one size. MPI and NCCL take buffers that are the same or apart, and nothing in between.
bool overlap_in_part(const Tensor& a, const Tensor& b) {
  const int64_t distance = std::abs(reinterpret_cast<intptr_t>(a.raw()) - reinterpret_cast<intptr_t>(b.raw()));
  return 0 < distance && distance < a.nbytes();
}

Collective plan_all_reduce(const Group& group, const Tensor& x, ReduceOp op, const Tensor& out) {
  require(x.dtype() != DType::boolean || op == ReduceOp::max || op == ReduceOp::min,
          "all_reduce: {} has only a max and a min", x);
  require(!any_requires_grad({x, out}) || (op == ReduceOp::sum && !out.defined()),
          "all_reduce: only a sum into a new tensor has a gradient, so detach {}", x);
  if (out.defined()) {
    require_exactly("all_reduce", "`out`", out, x.shape(), x.options());
    require(out.is_contiguous(), "all_reduce: `out` must be contiguous");
    const Tensor input = x.detach().contiguous();
    return {Kind::all_reduce, overlap_in_part(input, out) ? input.clone() : input, out, op};
  }
  const Tensor y = empty(x.shape(), x.options());
  record({y}, {x}, {}, [group](Backward& b) { b.give(0, group.all_reduce(b.grad(0))); });
  return {Kind::all_reduce, x.detach().contiguous(), y, op};
}

Collective plan_broadcast(const Group& group, const Tensor& x, int root) {
  require(0 <= root && root < group.size(), "broadcast: there is no rank {} among {}", root, group.size());
  const Tensor y = empty(x.shape(), x.options());
  record({y}, {x}, {}, [group, root](Backward& b) {
    const Tensor total = group.all_reduce(b.grad(0));
    b.give(0, group.rank() == root ? total : zeros_like(total));
  });
  return {.kind = Kind::broadcast, .input = x.detach().contiguous(), .output = y, .root = root};
}

Collective plan_all_gather(const Group& group, const Tensor& x) {
  require(x.rank() > 0, "all_gather: needs an axis to join along, but got {}", x);
  Shape shape = x.shape();
  shape[0] *= group.size();
  const Tensor y = empty(shape, x.options());
  record({y}, {x}, {}, [group](Backward& b) { b.give(0, group.reduce_scatter(b.grad(0))); });
  return {Kind::all_gather, x.detach().contiguous(), y};
}

Collective plan_reduce_scatter(const Group& group, const Tensor& x) {
  require(x.rank() > 0 && x.dtype() != DType::boolean, "reduce_scatter: needs rows of numbers, but got {}", x);
  require(x.size(0) % group.size() == 0, "reduce_scatter: {} rows do not divide among {} ranks", x.size(0),
          group.size());
  Shape shape = x.shape();
  shape[0] /= group.size();
  const Tensor y = empty(shape, x.options());
  record({y}, {x}, {}, [group](Backward& b) { b.give(0, group.all_gather(b.grad(0))); });
  return {Kind::reduce_scatter, x.detach().contiguous(), y};
}

Tensor run_here(Communicator& communicator, const Collective& call) {
  communicator.run(call);
  return call.output;
}

Transfer run_aside(Communicator& communicator, const Collective& call) {
  const Stream& stream = communicator.own_stream(call.input.device());
  stream.wait(current_stream(stream.device()).record());
  const StreamGuard guard(stream);
  communicator.run(call);
  return {call.input, call.output, stream.record()};
}

}  // namespace

Transfer::Transfer(Tensor input, Tensor result, Event done)
    : input_(std::move(input)), result_(std::move(result)), done_(std::move(done)) {}

Transfer::~Transfer() {
  try {
    if (input_.defined()) wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the device has failed, and its next use will say so
  }
}

Tensor Transfer::wait() {
  current_stream(result_.device()).wait(done_);
  input_ = {};
  return result_;
}

Group::Group() : communicator_(std::make_shared<Communicator>()) {}

Group Group::world() {
  static const auto& world = *new Group(find_world());  // never destroyed: MPI and CUDA may have shut down first
  return world;
}

int Group::rank() const { return communicator_->rank(); }
int Group::size() const { return communicator_->size(); }

Group Group::duplicate() const { return split(0); }
Group Group::split_by_host() const { return Group(communicator_->split_by_host()); }

Group Group::split(int color, int key) const {
  require(color >= 0, "split: the color is {}, but cannot be negative", color);
  return Group(communicator_->split(color, key));
}

double Group::timeout() const { return *communicator_->timeout; }

void Group::set_timeout(double seconds) const {
  require(seconds > 0, "set_timeout: got {} s, but needs a positive time", seconds);
  *communicator_->timeout = seconds;
}

Tensor Group::all_reduce(const Tensor& x, ReduceOp op, const Tensor& out) const {
  return run_here(*communicator_, plan_all_reduce(*this, x, op, out));
}

Tensor Group::broadcast(const Tensor& x, int root) const {
  return run_here(*communicator_, plan_broadcast(*this, x, root));
}
Tensor Group::all_gather(const Tensor& x) const { return run_here(*communicator_, plan_all_gather(*this, x)); }
Tensor Group::reduce_scatter(const Tensor& x) const { return run_here(*communicator_, plan_reduce_scatter(*this, x)); }

Transfer Group::start_all_reduce(const Tensor& x, ReduceOp op, const Tensor& out) const {
  return run_aside(*communicator_, plan_all_reduce(*this, x, op, out));
}

Transfer Group::start_broadcast(const Tensor& x, int root) const {
  return run_aside(*communicator_, plan_broadcast(*this, x, root));
}

Transfer Group::start_all_gather(const Tensor& x) const { return run_aside(*communicator_, plan_all_gather(*this, x)); }

Transfer Group::start_reduce_scatter(const Tensor& x) const {
  return run_aside(*communicator_, plan_reduce_scatter(*this, x));
}

void Group::sync_compute_stream(Device device) const {
  communicator_->own_stream(device).wait(current_stream(device).record());
}

void Group::sync_comm_stream(Device device) const {
  current_stream(device).wait(communicator_->own_stream(device).record());
}

void Group::barrier() const { communicator_->agree_on("barrier"); }

std::vector<std::string> Group::all_gather_text(const std::string& own) const {
  const Tensor lengths = all_gather(from_values<int64_t>({std::ssize(own)}));
  const int64_t* length = lengths.data<int64_t>();
  const int64_t longest = *std::max_element(length, length + size());
  const Tensor padded = zeros({1, longest}, {.dtype = DType::uint8});
  own.copy(static_cast<char*>(padded.raw()), own.size());
  const Tensor all = all_gather(padded);
  std::vector<std::string> texts(size());
  for (int rank = 0; rank < size(); ++rank) {
    texts[rank].assign(static_cast<const char*>(all.raw()) + rank * longest, length[rank]);
  }
  return texts;
}

}  // namespace tessera
