#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <string>
#include <thread>

#include <tessera/core/tensor.h>

namespace tessera {

/// Notices a collective that is stuck on the GPU. In a replayed graph the host cannot know which one is running, so a
/// tiny kernel before and after each notes it in host memory, where a thread looks a few times a second.
class Watchdog {
 public:
  Watchdog(Device device, std::shared_ptr<const std::atomic<double>> timeout);

  /// Brackets, on the current stream, the collective called `name`. The calls of one `lane` follow one another.
  void enter(int lane, const std::string& name);
  void leave(int lane);

  static constexpr int lanes = 2;

 private:
  void mark(int lane, int64_t call) const;
  void watch(const std::stop_token& stop);

  Device device_;
  Tensor marks_;
  std::shared_ptr<const std::atomic<double>> timeout_;
  std::mutex mutex_;
  std::map<std::string, int64_t> numbers_;
  std::jthread thread_;
};

}  // namespace tessera
