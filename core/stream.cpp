#include <map>
#include <mutex>
#include <utility>

#include <tessera/core/deferred.h>
#include <tessera/core/driver.h>
#include <tessera/core/error.h>
#include <tessera/core/kernel/fault.h>
#include <tessera/core/stream.h>

namespace tessera {
namespace {

thread_local const StreamGuard* innermost_guard = nullptr;

Stream default_stream(Device device) {
  static std::mutex mutex;
  static auto& streams = *new std::map<int, Stream>;  // never destroyed: CUDA may have shut down first
  const std::scoped_lock lock(mutex);
  return streams.try_emplace(device.index(), device).first->second;
}

}  // namespace

bool Event::done() const { return !handle_ || driver(device_).event_done(handle_.get()); }

void Event::synchronize() const {
  if (handle_) driver(device_).synchronize_event(handle_.get());
}

double Event::seconds_since(const Event& earlier) const {
  require(device_ == earlier.device_, "seconds_since: the events are on {} and {}", earlier.device_, device_);
  if (!handle_) return std::chrono::duration<double>(host_time_ - earlier.host_time_).count();
  synchronize();
  return driver(device_).seconds_between(earlier.handle_.get(), handle_.get());
}

Stream::Stream(Device device) : device_(device), handle_(device.is_cuda() ? driver(device).make_stream() : nullptr) {}

Stream Stream::wrap(Device device, void* native) {
  require(device.is_cuda(), "Stream::wrap: a CUDA stream needs a GPU, but got {}", device);
  // CUDA's other name for the null stream, since a stream without a handle is the CPU's.
  void* const legacy = reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)
  Stream stream;
  stream.device_ = device;
  stream.handle_ = {native != nullptr ? native : legacy, [](void*) {}};
  return stream;
}

void* Stream::native() const {
  run_deferred();
  return handle_.get();
}

Event Stream::record() const {
  Event event;
  event.device_ = device_;
  event.host_time_ = std::chrono::steady_clock::now();
  if (handle_) event.handle_ = driver(device_).record_event(native());
  return event;
}

void Stream::wait(const Event& event) const {
  if (!handle_) {
    event.synchronize();
  } else if (event.handle_) {
    driver(device_).wait_for_event(native(), event.handle_.get());
  }
}

void Stream::synchronize() const {
  if (!handle_) return;
  driver(device_).synchronize_stream(native());
  kernel::throw_faults(device_);
}

Stream current_stream(Device device) {
  if (!device.is_cuda()) return {};
  for (const StreamGuard* guard = innermost_guard; guard != nullptr; guard = guard->outer_) {
    if (guard->stream_.device() == device) return guard->stream_;
  }
  return default_stream(device);
}

const Stream& side_stream(Device device) {
  thread_local std::map<int, Stream> streams;
  return streams.try_emplace(device.index(), device).first->second;
}

StreamGuard::StreamGuard(Stream stream) : stream_(std::move(stream)), outer_(std::exchange(innermost_guard, this)) {}

StreamGuard::~StreamGuard() { innermost_guard = outer_; }

}  // namespace tessera
