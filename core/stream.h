#pragma once

#include <chrono>
#include <memory>

#include <tessera/core/device.h>

namespace tessera {

/// A point in a stream's work. A default-constructed event has already happened.
class Event {
 public:
  bool done() const;
  /// Blocks the host until the work before this point is done.
  void synchronize() const;
  /// Waits for this event, and returns the time between `earlier`, of the same device, and it.
  double seconds_since(const Event& earlier) const;

 private:
  friend class Stream;
  Device device_;
  std::shared_ptr<void> handle_;
  std::chrono::steady_clock::time_point host_time_;
};

/// A queue of work on one device. On the CPU work is done at once, and a stream does nothing.
///
/// Freed memory is reused in the order of the stream that allocated it. So keep a tensor that another stream uses
/// alive until its own stream has waited for that one.
class Stream {
 public:
  Stream() = default;
  /// A new queue.
  explicit Stream(Device device);
  /// A caller's `cudaStream_t` on `device`, which must outlive the work and the tensors that are made on it.
  static Stream wrap(Device device, void* native);

  Device device() const { return device_; }
  /// The `cudaStream_t`.
  void* native() const;

  Event record() const;
  /// Holds back this stream's later work until `event`, without blocking the host.
  void wait(const Event& event) const;
  /// Blocks the host until the queue is empty, and throws what a kernel had to report.
  void synchronize() const;

  friend bool operator==(const Stream&, const Stream&) = default;

 private:
  Device device_;
  std::shared_ptr<void> handle_;
};

/// The stream that this thread's operators use on `device`. Threads share one until they choose another.
Stream current_stream(Device device);

/// A further stream of this thread's own, for work that may run beside the current one's. `backward` uses it too.
const Stream& side_stream(Device device);

inline void synchronize(Device device) { current_stream(device).synchronize(); }

/// Makes a stream current on this thread, for a scope.
class StreamGuard {
 public:
  explicit StreamGuard(Stream stream);
  ~StreamGuard();
  StreamGuard(const StreamGuard&) = delete;
  StreamGuard& operator=(const StreamGuard&) = delete;

 private:
  friend Stream current_stream(Device device);
  Stream stream_;
  const StreamGuard* outer_;
};

}  // namespace tessera
