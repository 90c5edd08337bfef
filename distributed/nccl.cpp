#include <cstdlib>
#include <cstring>
#include <exception>
#include <mutex>
#include <tuple>

#include <nccl.h>

#include <tessera/core/cuda/check.cuh>
#include <tessera/distributed/communicator.h>
#include <tessera/distributed/watchdog.h>

namespace tessera {
namespace {

std::string explain(ncclResult_t status) {
  return text("{}. {}", ncclGetErrorString(status), ncclGetLastError(nullptr));
}

void check(ncclResult_t status, std::string_view action) {
  if (status != ncclSuccess) fail("NCCL: {} failed: {}", action, explain(status));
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

ncclUniqueId shared_id(Communicator& host) {
  ncclUniqueId id{};
  if (host.rank() == 0) check(ncclGetUniqueId(&id), "starting");
  const Tensor own = empty({sizeof id}, {.dtype = DType::uint8});
  const Tensor shared = empty_like(own);
  std::memcpy(own.raw(), &id, sizeof id);
  host.run({Collective::Kind::broadcast, own, shared});
  std::memcpy(&id, shared.raw(), sizeof id);
  return id;
}

/// NCCL's communicator, which the watchdog's thread shares. NCCL allows one thread at a time.
struct Connection {
  std::mutex mutex;
  ncclComm_t handle = nullptr;
  ncclResult_t error = ncclSuccess;  // after one, the communicator can only be aborted

  /// Needs the mutex. A fault of the network shows in no call's result: the collective just never ends.
  ncclResult_t status() {
    if (error != ncclSuccess || handle == nullptr) return error;
    ncclResult_t found = ncclSuccess;
    if (ncclCommGetAsyncError(handle, &found) == ncclSuccess && found != ncclInProgress) error = found;
    return error;
  }

  /// Never waits, since the thread that has the mutex may itself be stuck in NCCL.
  std::string fault() {
    const std::unique_lock lock(mutex, std::try_to_lock);
    return lock && status() != ncclSuccess ? "NCCL: " + explain(error) : "";
  }
};

class NcclTransport final : public GpuTransport {
 public:
  NcclTransport(Communicator& host, Device device)
      : own_stream_(host.own_stream(device)),
        watchdog_(
            std::make_unique<Watchdog>(device, host.timeout, [shared = connection_] { return shared->fault(); })) {
    if (deterministic()) setenv("NCCL_NVLS_ENABLE", "0", 1);  // sums inside the switch have no fixed order
    const ncclUniqueId id = shared_id(host);
    cuda::stream_on(device);                         // selects it
    Watchdog starting(Device::cpu(), host.timeout);  // the call has no time-out of its own
    starting.enter(0, "starting NCCL");
    const std::scoped_lock lock(connection_->mutex);
    check(ncclCommInitRank(&connection_->handle, host.size(), id, host.rank()), "starting");
    starting.leave(0);
  }

  NcclTransport(const NcclTransport&) = delete;
  NcclTransport& operator=(const NcclTransport&) = delete;

  /// To end a communicator, NCCL waits for every graph that holds it, and for the other ranks, which know nothing of
  /// this one's exception. In those two cases it lives on.
  ~NcclTransport() override {
    if (captured_ || std::uncaught_exceptions() > 0) {
      std::ignore = watchdog_.release();  // kernels still write to it
      return;
    }
    const std::scoped_lock lock(connection_->mutex);
    const auto end = connection_->status() == ncclSuccess ? ncclCommDestroy : ncclCommAbort;
    end(std::exchange(connection_->handle, nullptr));
  }

  void run(const Collective& call) override {
    const std::string name = to_string(call);
    const std::scoped_lock lock(connection_->mutex);
    require(connection_->status() == ncclSuccess, "{} cannot run, since an earlier collective of its group failed: {}",
            name, ncclGetErrorString(connection_->error));
    captured_ |= capturing();

    const int lane = stream() == own_stream_.native() ? 1 : 0;
    watchdog_->enter(lane, name);
    const ncclResult_t status = enqueue(call);
    watchdog_->leave(lane);
    if (status != ncclInvalidArgument) connection_->error = status;  // that one alone does no harm
    check(status, name);
  }

  bool capturing() const override {
    cudaStreamCaptureStatus capture = cudaStreamCaptureStatusNone;
    cuda::check(cudaStreamIsCapturing(stream(), &capture), "cudaStreamIsCapturing");
    return capture != cudaStreamCaptureStatusNone;
  }

 private:
  cudaStream_t stream() const { return cuda::stream_on(own_stream_.device()); }

  ncclResult_t enqueue(const Collective& call) const {
    const void* in = call.input.raw();
    void* out = call.output.raw();
    const size_t count = call.count();
    const ncclDataType_t type = native(call.input.dtype());
    ncclComm_t handle = connection_->handle;
    switch (call.kind) {
      case Collective::Kind::all_reduce:
        return ncclAllReduce(in, out, count, type, native(call.op), handle, stream());
      case Collective::Kind::broadcast:
        return ncclBroadcast(in, out, count, type, call.root, handle, stream());
      case Collective::Kind::all_gather:
        return ncclAllGather(in, out, count, type, handle, stream());
      case Collective::Kind::reduce_scatter:
        return ncclReduceScatter(in, out, count, type, ncclSum, handle, stream());
    }
    return ncclInvalidArgument;
  }

  Stream own_stream_;
  std::shared_ptr<Connection> connection_ = std::make_shared<Connection>();
  std::unique_ptr<Watchdog> watchdog_;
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
