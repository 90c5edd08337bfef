#include <array>

#include <tessera/core/copy.h>
#include <tessera/core/graph.h>
#include <tessera/distributed/communicator.h>
#include <tessera/distributed/job.h>

namespace tessera {

std::string to_string(const Collective& call) {
  constexpr std::array kinds{"all_reduce", "broadcast", "all_gather", "reduce_scatter"};
  constexpr std::array ops{"sum", "prod", "max", "min"};
  std::string name = kinds.at(static_cast<size_t>(call.kind));
  if (call.kind == Collective::Kind::all_reduce) name += text(" ({})", ops.at(static_cast<size_t>(call.op)));
  if (call.kind == Collective::Kind::broadcast) name += text(" (from {})", call.root);
  return text("{} of {}{} on {}", name, call.input.dtype(), call.input.shape(),
              call.input.device().is_cuda() ? "a GPU" : "the CPU");
}

std::string timed_out(const std::string& action, double seconds) {
  return text("{} timed out after {:g} s: another rank has stalled", action, seconds);
}

void Communicator::run(const Collective& call) {
  if (size() == 1) return store({call.output}, call.input);
  const Device device = call.input.device();
  const bool captured = device.is_cuda() && gpu_ && gpu_->capturing();  // NCCL needs that of all ranks, or of none
  const std::string action = to_string(call) + (captured ? " in a graph" : "");
  agree_on(action);
  if (call.input.numel() == 0) return;

  if (!device.is_cuda()) {
    run_on_host(call, action);
  } else if constexpr (TESSERA_WITH_NCCL) {
    own_stream(device);  // refuses a second GPU
    if (!gpu_) {
      require_host_access("a group's first collective on a GPU");
      gpu_ = start_nccl(*this, device);
    }
    gpu_->run(call);
  } else {
    fail("{} needs NCCL, but Tessera was built without it", action);
  }
  call.output.mark_changed();
}

void Communicator::agree_on(const std::string& action) {
  if (size() == 1) return;
  constexpr int64_t width = 128;
  const Tensor own = zeros({1, width}, {.dtype = DType::uint8});
  const Tensor all = empty({size(), width}, own.options());
  action.copy(static_cast<char*>(own.raw()), width - 1);
  run_on_host({Collective::Kind::all_gather, own, all}, action);
  const auto of_rank = [&](int rank) { return std::string_view(static_cast<const char*>(all.raw()) + rank * width); };
  for (int other = 1; other < size(); ++other) {
    require<RanksDisagree>(of_rank(other) == of_rank(0), "the ranks disagree: rank 0 is at {}, but rank {} at {}",
                           of_rank(0), other, of_rank(other));
  }
}

void Communicator::run_on_host(const Collective& call, const std::string& action) {
  require(!timed_out_, "{} cannot run, since an earlier collective of its group timed out", action);
  timed_out_ = !host_->run(call, *timeout);
  if (timed_out_) throw Error(timed_out(action, *timeout));
}

std::shared_ptr<Communicator> Communicator::child(std::unique_ptr<HostTransport> host) const {
  auto made = std::make_shared<Communicator>(std::move(host));
  *made->timeout = timeout->load();
  return made;
}

std::shared_ptr<Communicator> Communicator::split(int color, int key) {
  agree_on("split");
  return child(host_ ? host_->split(color, key) : nullptr);
}

std::shared_ptr<Communicator> Communicator::split_by_host() {
  agree_on("split_by_host");
  return child(host_ ? host_->split_by_host() : nullptr);
}

const Stream& Communicator::own_stream(Device device) {
  static const Stream on_cpu;
  if (!device.is_cuda()) return on_cpu;
  if (!gpu_stream_) gpu_stream_.emplace(device);
  require(gpu_stream_->device() == device, "a group serves one GPU per rank: {}, and so not {}", gpu_stream_->device(),
          device);
  return *gpu_stream_;
}

}  // namespace tessera
