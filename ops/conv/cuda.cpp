// A convolution takes the engine that a checkpoint recorded for it, else the one in the cache on disk, else the
// fastest of those that cuDNN suggests. The choice goes to the table that checkpoints record. So does that between
// cuDNN and a kernel of our own.
#include <algorithm>
#include <limits>
#include <map>
#include <mutex>

#include <tessera/core/allocator.h>
#include <tessera/core/cuda/check.cuh>
#include <tessera/core/driver.h>
#include <tessera/core/external_allocator.h>
#include <tessera/core/stream.h>
#include <tessera/ops/conv/cuda_engines.cuh>
#include <tessera/ops/conv/plan_cache.h>
#include <tessera/ops/conv/plans.h>

namespace tessera::kernel {
namespace {

constexpr size_t engines_to_time = 12;
constexpr const char* own_kernel = "tessera";

/// A small problem takes about as long as its launch, with any engine.
bool worth_timing(const Convolution& c) {
  const int64_t outputs = c.images * c.filters * c.output[0] * c.output[1];
  return outputs * (c.channels / c.groups) * c.window[0] * c.window[1] >= 1 << 28;
}

/// The address of a pass's result, and the bytes that a rival writes there.
std::pair<void**, int64_t> result_of(Convolution& c) {
  if (c.pass == ConvPass::output) return {&c.y, size_of(c.dtype) * c.images * c.filters * c.output[0] * c.output[1]};
  if (c.pass == ConvPass::input_gradient)
    return {&c.x, size_of(c.dtype) * c.images * c.channels * c.input[0] * c.input[1]};
  return {&c.w, size_of(DType::float32) * c.filters * c.channels * c.window[0] * c.window[1]};
}

/// What a kernel that moves so many bytes takes in the midst of a step, on an H100. Timed by itself, it would find them
/// in the cache.
double seconds_of_passes(int64_t bytes) { return bytes > 0 ? 3e-6 + static_cast<double>(bytes) / 2.5e12 : 0; }

bool is_capturing(cudaStream_t stream) {
  cudaStreamCaptureStatus status{};
  cuda::check(cudaStreamIsCapturing(stream, &status), "inspecting a stream");
  return status != cudaStreamCaptureStatusNone;
}

/// A cuDNN handle serves one thread at a time, so a device's launches take turns.
class Context {
 public:
  explicit Context(Device device)
      : device_(device), cache_(text("{}, cuDNN {}", device_name(device), cudnnGetVersion())) {
    cudnn::check(cudnnCreate(&handle_), "starting");
  }

  void convolve(const Convolution& conv, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    run(plan_for(conv, stream), conv);
  }

  bool prefers(const Convolution& conv, const Rival& rival, cudaStream_t stream) {
    const std::scoped_lock lock(mutex_);
    const std::string problem = text("{} with {}", problem_name(conv), rival.extras);
    std::string choice = find_conv_plan(problem);
    if (choice.empty()) {
      choice = cache_.find(problem);
      if (choice.empty() && !is_capturing(stream) && worth_timing(conv) && cache_.prepare())
        choice = cache_.settle(problem, wins(conv, rival, stream) ? own_kernel : "cuDNN");
      if (choice.empty()) choice = own_kernel;  // which launches less
      record_conv_plan(problem, choice);
    }
    return choice == own_kernel;
  }

 private:
  const Plan& plan_for(const Convolution& conv, cudaStream_t stream) {
    const std::string problem = problem_name(conv);
    const std::string recorded = find_conv_plan(problem);
    auto found = plans_.find(problem);
    if (found == plans_.end() || found->second.engine != recorded) {
      found = plans_.insert_or_assign(problem, choose(conv, recorded, !is_capturing(stream))).first;
      record_conv_plan(problem, found->second.engine);
    }
    return found->second;
  }

  /// Both write to a spare result.
  bool wins(Convolution conv, const Rival& rival, cudaStream_t stream) {
    const auto [result, bytes] = result_of(conv);
    const auto spare = allocate(device_, bytes);
    *result = spare.get();
    const Plan& plan = plan_for(conv, stream);
    const double theirs = seconds_of([&] { rival.against ? rival.against(conv) : run(plan, conv); });
    return seconds_of([&] { rival.run(conv); }) < theirs + seconds_of_passes(rival.passes_saved * bytes);
  }

  Plan choose(const Convolution& conv, const std::string& recorded, bool may_time) const {
    const auto plan_with = [&](const std::string& engine) { return make_plans(handle(), conv, engine, 1).front(); };
    if (!recorded.empty()) {
      if (Plan plan = plan_with(recorded); plan.engine == recorded) return plan;
    }
    const std::string problem = problem_name(conv);
    std::string engine = cache_.find(problem);
    // A choice that cannot be stored would differ from run to run.
    if (engine.empty() && may_time && worth_timing(conv) && cache_.prepare())
      engine = cache_.settle(problem, fastest(conv));
    return plan_with(engine);
  }

  std::string fastest(const Convolution& conv) const {
    std::pair<double, std::string> best{std::numeric_limits<double>::infinity(), ""};
    for (const Plan& plan : make_plans(handle(), conv, "", engines_to_time)) {
      if (plan.workspace > available_memory(device_) / 2) continue;
      best = std::min(best, {seconds_of([&] { run(plan, conv); }), plan.engine});
    }
    return best.second;
  }

  /// As part of a graph, where the host has no share, and where an engine that clears memory first pays for that. But
  /// another framework's allocator knows nothing of graphs.
  double seconds_of(const std::function<void()>& work) const {
    constexpr int repeats = 3;
    const auto repeatedly = [&] {
      for (int i = 0; i < repeats; ++i) work();
    };
    const MemoryPool pool(device_);  // keeps the losers' workspaces out of the allocator's cache
    const MemoryPool::Scope scope(pool);
    const bool captures = !AllocatorGuard::active();
    const Stream stream = captures ? Stream(device_) : current_stream(device_);
    stream.wait(current_stream(device_).record());
    const StreamGuard guard(stream);
    work();
    const Driver::Handle graph = captures ? driver(device_).capture(stream.native(), repeatedly) : nullptr;
    std::vector<Event> ends;
    for (int i = 0; i < 3; ++i) {
      captures ? driver(device_).launch(graph.get(), stream.native()) : repeatedly();
      ends.push_back(stream.record());
    }
    return std::min(ends[1].seconds_since(ends[0]), ends[2].seconds_since(ends[1])) / repeats;
  }

  /// On the current stream.
  cudnnHandle_t handle() const {
    cudnn::check(cudnnSetStream(handle_, cuda::stream_on(device_)), "choosing the stream");
    return handle_;
  }

  void run(const Plan& plan, const Convolution& conv) const { plan.run(handle(), device_, conv); }

  Device device_;
  PlanCache cache_;
  std::mutex mutex_;
  cudnnHandle_t handle_ = nullptr;
  std::map<std::string, Plan> plans_;
};

Context& context_of(Device device) {
  static std::mutex mutex;
  static auto& contexts = *new std::map<int, Context>;  // never destroyed: CUDA may have shut down first
  const std::scoped_lock lock(mutex);
  return contexts.try_emplace(device.index(), device).first->second;
}

}  // namespace

bool prefers_rival(Device device, const Convolution& conv, const Rival& rival) {
  cudaStream_t stream = cuda::stream_on(device);
  return context_of(device).prefers(conv, rival, stream);
}

void convolve_on_cuda(Device device, const Convolution& conv) {
  cudaStream_t stream = cuda::stream_on(device);
  context_of(device).convolve(conv, stream);
}

}  // namespace tessera::kernel
