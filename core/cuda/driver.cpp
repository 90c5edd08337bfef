#include <map>

#include <tessera/core/cuda/check.cuh>
#include <tessera/core/driver.h>
#include <tessera/core/error.h>
#include <tessera/core/stream.h>

namespace tessera {

void cuda::check(cudaError_t status, const char* call) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or the next launch would report it again
  const bool lacks_code = status == cudaErrorNoKernelImageForDevice || status == cudaErrorUnsupportedPtxVersion;
  fail("CUDA: {} failed: {}{}", call, cudaGetErrorString(status),
       lacks_code
           ? ". This build has no code for this card. Build it again here, with -DCMAKE_CUDA_ARCHITECTURES=native."
           : "");
}

bool cuda::can_start_early(Device device, const void* kernel) {
  thread_local std::map<std::pair<int, const void*>, bool> known;
  const std::pair key{device.index(), kernel};
  if (const auto found = known.find(key); found != known.end()) return found->second;
  cudaFuncAttributes attributes{};
  check(cudaFuncGetAttributes(&attributes, kernel), "inspecting a kernel");
  return known[key] = attributes.ptxVersion >= 90;
}

cudaStream_t cuda::stream_on(Device device) {
  driver(device);
  return static_cast<cudaStream_t>(current_stream(device).native());
}

namespace {

using cuda::check;

cudaStream_t as_stream(void* stream) { return static_cast<cudaStream_t>(stream); }
cudaEvent_t as_event(void* event) { return static_cast<cudaEvent_t>(event); }

cudaDeviceProp properties(int index) {
  cudaDeviceProp found{};
  check(cudaGetDeviceProperties(&found, index), "cudaGetDeviceProperties");
  return found;
}

class CudaDriver final : public Driver {
 public:
  std::string name() override {
    int index = 0;
    check(cudaGetDevice(&index), "cudaGetDevice");
    return properties(index).name;
  }

  int64_t free_bytes() override {
    size_t free = 0;
    size_t total = 0;
    check(cudaMemGetInfo(&free, &total), "cudaMemGetInfo");
    return static_cast<int64_t>(free);
  }

  Handle allocate(int64_t bytes, Memory kind) override {
    void* data = nullptr;
    const bool pinned = kind == Memory::pinned;
    const cudaError_t status = pinned ? cudaHostAlloc(&data, bytes, cudaHostAllocPortable) : cudaMalloc(&data, bytes);
    if (status == cudaErrorMemoryAllocation) {
      cudaGetLastError();
      return nullptr;
    }
    check(status, "allocating memory");
    return {data, pinned ? cudaFreeHost : cudaFree};
  }

  void copy(void* to, const void* from, int64_t bytes, void* stream) override {
    check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, as_stream(stream)), "cudaMemcpyAsync");
  }

  Handle make_stream() override {
    cudaStream_t stream = nullptr;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "cudaStreamCreate");
    return {stream, cudaStreamDestroy};
  }

  void synchronize_stream(void* stream) override { check(cudaStreamSynchronize(as_stream(stream)), "a kernel"); }

  Handle record_event(void* stream) override {
    cudaEvent_t event = nullptr;
    check(cudaEventCreate(&event), "cudaEventCreate");
    Handle handle(event, cudaEventDestroy);
    check(cudaEventRecord(event, as_stream(stream)), "cudaEventRecord");
    return handle;
  }

  bool event_done(void* event) override {
    const cudaError_t status = cudaEventQuery(as_event(event));
    if (status != cudaErrorNotReady) check(status, "a kernel");
    return status == cudaSuccess;
  }

  void synchronize_event(void* event) override { check(cudaEventSynchronize(as_event(event)), "a kernel"); }

  void wait_for_event(void* stream, void* event) override {
    check(cudaStreamWaitEvent(as_stream(stream), as_event(event)), "cudaStreamWaitEvent");
  }

  double seconds_between(void* first_event, void* second_event) override {
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, as_event(first_event), as_event(second_event)), "cudaEventElapsedTime");
    return milliseconds / 1e3;
  }

  Handle capture(void* stream, const std::function<void()>& enqueue) override {
    // The relaxed mode lets the allocator grow during a capture, and leaves other threads alone.
    check(cudaStreamBeginCapture(as_stream(stream), cudaStreamCaptureModeRelaxed), "cudaStreamBeginCapture");
    cudaGraph_t graph = nullptr;
    try {
      enqueue();
    } catch (...) {
      if (cudaStreamEndCapture(as_stream(stream), &graph) == cudaSuccess) cudaGraphDestroy(graph);
      cudaGetLastError();
      throw;
    }
    check(cudaStreamEndCapture(as_stream(stream), &graph), "cudaStreamEndCapture");
    const Handle owner(graph, cudaGraphDestroy);
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph), "cudaGraphInstantiate");
    return {executable, cudaGraphExecDestroy};
  }

  void launch(void* graph, void* stream) override {
    check(cudaGraphLaunch(static_cast<cudaGraphExec_t>(graph), as_stream(stream)), "cudaGraphLaunch");
  }
};

}  // namespace

CudaSupport probe_cuda() {
  int version = 0;
  if (cudaDriverGetVersion(&version) != cudaSuccess || version == 0) {
    if (!host_has_gpu()) return {.obstacle = "there is no NVIDIA driver"};
    return {.obstacle = "the driver's library, libcuda.so.1, cannot be loaded", .faulty = true};
  }
  int count = 0;
  if (const cudaError_t status = cudaGetDeviceCount(&count); status != cudaSuccess) {
    cudaGetLastError();
    if (status != cudaErrorInsufficientDriver) {
      const std::string_view hint = status == cudaErrorSystemNotReady ? ". Is nvidia-fabricmanager running?" : "";
      return {.obstacle = text("{}{}", cudaGetErrorString(status), hint), .faulty = status != cudaErrorNoDevice};
    }
    return {.obstacle = text("the driver is for CUDA {}, but Tessera was built with CUDA {}. Build it with an older "
                             "toolkit, or update the driver",
                             version / 1000, CUDART_VERSION / 1000),
            .too_old = true};
  }
  for (int index = 0; index < count; ++index) {
    const cudaDeviceProp card = properties(index);
    if (card.major >= 8) continue;
    return {.devices = index,
            .obstacle = text("the {} is sm_{}{}, but the kernels need sm_80", card.name, card.major, card.minor),
            .too_old = true};
  }
  return {.devices = count};
}

Driver& select_cuda_device(int index) {
  static CudaDriver instance;
  check(cudaSetDevice(index), "cudaSetDevice");
  return instance;
}

}  // namespace tessera
