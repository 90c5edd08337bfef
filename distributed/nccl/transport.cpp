#include <cstdlib>
#include <cstring>
#include <tuple>

#include <nccl.h>

#include <tessera/core/cuda/check.cuh>
#include <tessera/distributed/communicator.h>
#include <tessera/distributed/nccl/watchdog.h>

namespace tessera {
namespace {

void check(ncclResult_t status, std::string_view action) {
  if (status != ncclSuccess)
    fail("NCCL: {} failed: {}. {}", action, ncclGetErrorString(status), ncclGetLastError(nullptr));
}

ncclDataType_t native(DType dtype) {
  if (dtype == DType::float32) return ncclFloat32;
  if (dtype == DType::float64) return ncclFloat64;
  if (dtype == DType::bfloat16) return ncclBfloat16;
  if (dtype == DType::int32) return ncclInt32;
  return dtype == DType::int64 ? ncclInt64 : ncclUint8;
}

ncclRedOp_t native(ReduceOp op) {
  return op == ReduceOp::sum ? ncclSum : op == ReduceOp::prod ? ncclProd : op == ReduceOp::max ? ncclMax : ncclMin;
}

class NcclTransport final : public GpuTransport {
 public:
  NcclTransport(Communicator& host, Device device)
      : own_stream_(host.own_stream(device)), watchdog_(std::make_unique<Watchdog>(device, host.timeout)) {
    if (deterministic()) setenv("NCCL_NVLS_ENABLE", "0", 1);  // sums inside the switch have no fixed order
    ncclUniqueId id{};
    if (host.rank() == 0) check(ncclGetUniqueId(&id), "starting");
    const Tensor own = empty({sizeof id}, {.dtype = DType::uint8});
    const Tensor shared = empty_like(own);
    std::memcpy(own.raw(), &id, sizeof id);
    host.run({Collective::Kind::broadcast, own, shared});
    std::memcpy(&id, shared.raw(), sizeof id);
    cuda::stream_on(device);
    check(ncclCommInitRank(&comm_, host.size(), id, host.rank()), "starting");
  }

  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  /// NCCL would wait for ever for a graph that still holds the communicator, so a captured one lives on.
  ~NcclTransport() override {
    if (captured_) {
      std::ignore = watchdog_.release();  // the graph's kernels still write to it
    } else {
      ncclCommDestroy(comm_);
    }
  }

  void run(const Collective& call) override {
    cudaStream_t stream = cuda::stream_on(own_stream_.device());
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamIsCapturing(stream, &capture), "cudaStreamIsCapturing");
    captured_ |= capture != cudaStreamCaptureStatusNone;

    const int lane = stream == own_stream_.native() ? 1 : 0;
    const std::string name = to_string(call);
    watchdog_->enter(lane, name);
    check(enqueue(call, stream), name);
    watchdog_->leave(lane);
  }

 private:
  ncclResult_t enqueue(const Collective& call, cudaStream_t stream) const {
    const void* in = call.input.raw();
    void* out = call.output.raw();
    const size_t count = std::min(call.input.numel(), call.output.numel());  // one rank's share, where there are shares
    const ncclDataType_t type = native(call.input.dtype());
    if (call.kind == Collective::Kind::all_reduce)
      return ncclAllReduce(in, out, count, type, native(call.op), comm_, stream);
    if (call.kind == Collective::Kind::broadcast) return ncclBroadcast(in, out, count, type, call.root, comm_, stream);
    if (call.kind == Collective::Kind::all_gather) return ncclAllGather(in, out, count, type, comm_, stream);
    return ncclReduceScatter(in, out, count, type, ncclSum, comm_, stream);
  }

  Stream own_stream_;
  std::unique_ptr<Watchdog> watchdog_;
  ncclComm_t comm_ = nullptr;
  bool captured_ = false;
};

}  // namespace

std::unique_ptr<GpuTransport> start_nccl(Communicator& host, Device device) {
  return std::make_unique<NcclTransport>(host, device);
}

std::string gpu_identity(Device device) {
  cudaDeviceProp card{};
  cuda::check(cudaGetDeviceProperties(&card, device.index()), "cudaGetDeviceProperties");
  return {card.uuid.bytes, sizeof card.uuid.bytes};
}

}  // namespace tessera
