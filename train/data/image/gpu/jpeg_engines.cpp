#include <tessera/train/data/image/gpu/jpeg_engines.h>

#if TESSERA_WITH_NVJPEG
#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <map>
#include <mutex>
#include <span>

#include <dlfcn.h>
#include <nvjpeg.h>

#include <tessera/core/copy.h>
#include <tessera/core/cuda/check.cuh>
#include <tessera/core/kernel/launch.h>
#include <tessera/core/log.h>
#include <tessera/core/stream.h>
#include <tessera/train/data/image/gpu/shrink_kernels.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

using kernel::divide_up;
using kernel::round_up;
using kernel::ShrinkImages;

constexpr int64_t batch_pixels = 1 << 25;
constexpr int longest_side = 1 << 14;
std::atomic<bool> in_use = false;

/// It is loaded only when needed, and may be missing: PyTorch, for one, comes without it.
struct Nvjpeg {
  void* library = dlopen(text("libnvjpeg.so.{}", NVJPEG_VER_MAJOR).c_str(), RTLD_NOW);
  decltype(&nvjpegCreateEx) create = find("nvjpegCreateEx", create);
  decltype(&nvjpegJpegStateCreate) create_state = find("nvjpegJpegStateCreate", create_state);
  decltype(&nvjpegDecodeBatchedInitialize) begin = find("nvjpegDecodeBatchedInitialize", begin);
  decltype(&nvjpegDecodeBatched) decode = find("nvjpegDecodeBatched", decode);

  template <class Function>
  Function find(const char* name, const Function& /*like*/) const {
    return library != nullptr ? reinterpret_cast<Function>(dlsym(library, name)) : nullptr;
  }
};

/// Rows are padded to 64 pixels.
int64_t row_pixels(const ReducedJpeg& file) { return round_up(file.width, 64); }
/// So that a batch's results fit in a quarter of its room.
int64_t room_for(const ReducedJpeg& file) { return row_pixels(file) * round_up(file.height, 4); }

class Lane;

struct Job {
  const ReducedJpeg& file;
  Lane* lane = nullptr;  ///< Once one has taken it.
  bool done = false;
  const uint8_t* pixels = nullptr;  ///< In its lane's memory; null if the file was refused.
  std::exception_ptr error;
};

/// Decodes one batch at a time. It lives as long as the process.
class Lane {
 public:
  Lane(Device device, const Nvjpeg& nvjpeg, nvjpegHandle_t handle) : nvjpeg_(nvjpeg), handle_(handle) {
    cuda::stream_on(device);
    cudaStream_t urgent = nullptr;  // or each of its small kernels would queue behind the step's
    cuda::check(cudaStreamCreateWithPriority(&urgent, cudaStreamNonBlocking, -100), "making a stream");
    cuda::check(cudaEventCreateWithFlags(&finished_, cudaEventBlockingSync | cudaEventDisableTiming),
                "making an event");
    require(nvjpeg.create_state(handle, &state_) == NVJPEG_STATUS_SUCCESS,
            "nvJPEG cannot start. Set data.gpu_decoding=false.");
    stream_ = Stream::wrap(device, urgent);
    const StreamGuard guard(stream_);
    decoded_ = empty({3 * batch_pixels}, {DType::uint8, device});
    reduced_ = empty({3 * batch_pixels / 4}, decoded_.options());
    delivered_ = empty_pinned(reduced_.shape(), DType::uint8, device);
  }

  void run(std::span<Job* const> jobs) {
    const StreamGuard guard(stream_);
    cudaStream_t stream = cuda::stream_on(stream_.device());
    ShrinkImages shrink{.count = static_cast<int>(jobs.size()), .results = reduced_.data<uint8_t>()};
    std::vector<nvjpegImage_t> images;
    uint8_t* room = decoded_.data<uint8_t>();
    int results = 0;
    for (Job* job : jobs) {
      const ReducedJpeg& file = job->file;
      const int row_bytes = static_cast<int>(3 * row_pixels(file));
      shrink.sources[images.size()] = {room, row_bytes, file.height, file.width, file.reduction, results};
      images.push_back({{room}, {static_cast<size_t>(row_bytes)}});
      job->pixels = delivered_.data<uint8_t>() + int64_t{3} * results;
      room += 3 * room_for(file);
      results += static_cast<int>(divide_up(file.height, file.reduction) * divide_up(file.width, file.reduction));
    }
    if (!decode(jobs, images.data(), stream)) {  // so that a file's pixels never depend on its company
      for (size_t i = 0; i < jobs.size(); ++i) {
        wait(stream);
        if (!decode(jobs.subspan(i, 1), &images[i], stream)) jobs[i]->pixels = nullptr;
      }
    }
    kernel::for_each_index(stream_.device(), results, shrink);
    const Shape used{int64_t{3} * results};
    copy_async(delivered_.as_strided(used, {1}), reduced_.as_strided(used, {1}));
    wait(stream);
  }

  int64_t readers = 0;  ///< The jobs that have yet to take their pixels.

 private:
  bool decode(std::span<Job* const> jobs, nvjpegImage_t* images, cudaStream_t stream) const {
    std::vector<const uint8_t*> starts;
    std::vector<size_t> sizes;
    for (const Job* job : jobs) starts.push_back(job->file.bytes.data()), sizes.push_back(job->file.bytes.size());
    nvjpegStatus_t status = nvjpeg_.begin(handle_, state_, static_cast<int>(jobs.size()), 1, NVJPEG_OUTPUT_RGBI);
    if (status == NVJPEG_STATUS_SUCCESS)
      status = nvjpeg_.decode(handle_, state_, starts.data(), sizes.data(), images, stream);
    require(status != NVJPEG_STATUS_ALLOCATOR_FAILURE, "nvJPEG is out of memory. Set data.gpu_decoding=false.");
    return status == NVJPEG_STATUS_SUCCESS;
  }

  void wait(cudaStream_t stream) const {
    cuda::check(cudaEventRecord(finished_, stream), "decoding JPEG files");
    cuda::check(cudaEventSynchronize(finished_), "decoding JPEG files");
  }

  const Nvjpeg& nvjpeg_;
  nvjpegHandle_t handle_;
  nvjpegJpegState_t state_ = nullptr;
  cudaEvent_t finished_ = nullptr;
  Stream stream_;
  Tensor decoded_;
  Tensor reduced_;
  Tensor delivered_;
};

/// The engines are only fast on batches. So files wait for a free lane, and whichever of their threads finds one takes
/// the others' along.
class Engines {
 public:
  explicit Engines(Device device) {
    cuda::stream_on(device);
    nvjpegHandle_t handle = nullptr;
    if (nvjpeg_.create == nullptr ||
        nvjpeg_.create(NVJPEG_BACKEND_HARDWARE, nullptr, nullptr, 0, &handle) != NVJPEG_STATUS_SUCCESS) {
      log_info("The CPU decodes large JPEG files, since {}.",
               nvjpeg_.create == nullptr ? "libnvjpeg was not found" : "the GPU offers no engine for them");
      return;
    }
    constexpr int count = 4;  // some decode while others hand out their pixels
    with_memory_advice("There is no room to decode JPEG files on the GPU: set data.gpu_decoding=false.", [&] {
      for (int i = 0; i < count; ++i) lanes_.emplace_back(device, nvjpeg_, handle);
    });
    in_use = true;
  }

  std::optional<Image> decode(const ReducedJpeg& file) {
    if (lanes_.empty()) return std::nullopt;
    Image image(divide_up(file.height, file.reduction), divide_up(file.width, file.reduction), 3);
    Job job{file};
    std::unique_lock lock(mutex_);
    waiting_.push_back(&job);
    while (!job.done) {
      const auto idle = std::ranges::find(lanes_, 0, &Lane::readers);
      if (job.lane != nullptr || idle == lanes_.end()) {
        changed_.wait(lock);
      } else {
        lead(*idle, lock);
      }
    }
    lock.unlock();
    const bool decoded = job.pixels != nullptr && job.error == nullptr;
    if (decoded) std::copy_n(job.pixels, image.pixels.size(), image.pixels.data());
    lock.lock();
    if (--job.lane->readers == 0) changed_.notify_all();
    if (job.error != nullptr) std::rethrow_exception(job.error);
    return decoded ? std::optional(std::move(image)) : std::nullopt;
  }

 private:
  void lead(Lane& lane, std::unique_lock<std::mutex>& lock) {
    std::array<Job*, ShrinkImages::most_images> taken{};
    for (int64_t room = batch_pixels; !waiting_.empty() && lane.readers < std::ssize(taken); waiting_.pop_front()) {
      room -= room_for(waiting_.front()->file);
      if (room < 0) break;
      waiting_.front()->lane = &lane;
      taken.at(lane.readers++) = waiting_.front();
    }
    const std::span jobs(taken.data(), lane.readers);
    lock.unlock();
    std::exception_ptr error;
    try {
      lane.run(jobs);
    } catch (...) {
      error = std::current_exception();
    }
    lock.lock();
    for (Job* job : jobs) job->done = true, job->error = error;
    changed_.notify_all();
  }

  Nvjpeg nvjpeg_;
  std::deque<Lane> lanes_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<Job*> waiting_;
};

Engines& engines_of(Device device) {
  static std::mutex mutex;
  static auto& all = *new std::map<int, Engines>;  // never destroyed: CUDA may have shut down first
  const std::scoped_lock lock(mutex);
  return all.try_emplace(device.index(), device).first->second;
}

}  // namespace

std::optional<Image> decode_on_engines(Device device, const ReducedJpeg& file) {
  const bool fits = std::max(file.height, file.width) <= longest_side && room_for(file) <= batch_pixels;
  return device.is_cuda() && fits && file.reduction > 1 ? engines_of(device).decode(file) : std::nullopt;
}

bool jpeg_engines_are_in_use() { return in_use; }

}  // namespace tessera

#else

namespace tessera {

std::optional<Image> decode_on_engines(Device /*device*/, const ReducedJpeg& /*file*/) { return std::nullopt; }
bool jpeg_engines_are_in_use() { return false; }

}  // namespace tessera

#endif
