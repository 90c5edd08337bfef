#pragma once

#include <atomic>
#include <functional>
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
  /// It tells the stall handler of a call that outlasts `timeout`. While a call stands still it also asks `fault`, on
  /// its own thread: any text says why the call will never end, and is passed on at once.
  Watchdog(Device device, std::shared_ptr<const std::atomic<double>> timeout, std::function<std::string()> fault = {});

  /// Brackets, on the current stream, the collective called `name`. The calls of one `lane` follow one another.
  void enter(int lane, const std::string& name);
  void leave(int lane);

  static constexpr int lanes = 2;

 private:
  void mark(int lane, int64_t call) const;
  std::string name_of(int64_t call);
  void watch(const std::stop_token& stop);

  Device device_;
  Tensor marks_;
  std::shared_ptr<const std::atomic<double>> timeout_;
  std::function<std::string()> fault_;
  std::mutex mutex_;
  std::map<std::string, int64_t> numbers_;
  std::jthread thread_;
};

}  // namespace tessera
