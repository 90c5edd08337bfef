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
    plan_for(conv, stream).run(handle_, device_, conv);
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
    cudnn::check(cudnnSetStream(handle_, stream), "choosing the stream");
    const std::string problem = problem_name(conv);
    const std::string recorded = find_conv_plan(problem);
    auto found = plans_.find(problem);
    if (found == plans_.end() || found->second.engine != recorded) {
      found = plans_.insert_or_assign(problem, choose(conv, recorded, !is_capturing(stream))).first;
      record_conv_plan(problem, found->second.engine);
    }
    return found->second;
  }

  /// Both write to a spare result. Beside cuDNN's kernel, copies of that stand for the passes that ours saves.
  bool wins(Convolution conv, const Rival& rival, cudaStream_t stream) {
    const bool backward = conv.pass == ConvPass::input_gradient;
    const int64_t bytes =
        size_of(conv.dtype) * conv.images *
        (backward ? conv.channels * conv.input[0] * conv.input[1] : conv.filters * conv.output[0] * conv.output[1]);
    const auto spare = allocate(device_, bytes);
    (backward ? conv.x : conv.y) = spare.get();
    const Plan& plan = plan_for(conv, stream);
    const auto by_library = [&] {
      plan.run(handle_, device_, conv);
      for (int pass = 0; pass < rival.passes_saved; ++pass)
        driver(device_).copy(static_cast<char*>(spare.get()) + bytes / 2, spare.get(), bytes / 2, stream);
    };
    const double theirs = seconds_of(by_library);
    return seconds_of([&] { rival.run(conv); }) < theirs;
  }

  Plan choose(const Convolution& conv, const std::string& recorded, bool may_time) const {
    const auto plan_with = [&](const std::string& engine) { return make_plans(handle_, conv, engine, 1).front(); };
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
    for (const Plan& plan : make_plans(handle_, conv, "", engines_to_time)) {
      if (plan.workspace > available_memory(device_) / 2) continue;
      best = std::min(best, {seconds_of([&] { plan.run(handle_, device_, conv); }), plan.engine});
    }
    return best.second;
  }

  /// The best of a few runs, which are queued together so that the host's share stays out of it.
  double seconds_of(const std::function<void()>& work) const {
    const MemoryPool pool(device_);  // keeps the losers' workspaces out of the allocator's cache
    const MemoryPool::Scope scope(pool);
    const Stream stream = current_stream(device_);
    std::vector<Event> ends;
    for (int run = 0; run < 8; ++run) {
      work();
      ends.push_back(stream.record());
    }
    double seconds = std::numeric_limits<double>::infinity();
    for (size_t run = 1; run < ends.size(); ++run) seconds = std::min(seconds, ends[run].seconds_since(ends[run - 1]));
    return seconds;
  }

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
