#include <array>
#include <chrono>

#include <tessera/core/kernel/launch.h>
#include <tessera/distributed/nccl/kernels.h>
#include <tessera/distributed/nccl/watchdog.h>
#include <tessera/distributed/transport.h>

namespace tessera {

Watchdog::Watchdog(Device device, std::shared_ptr<const std::atomic<double>> timeout)
    : device_(device), marks_(empty_pinned({lanes, 2}, DType::int64, device)), timeout_(std::move(timeout)) {
  marks_.fill(0);
  thread_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Watchdog::enter(int lane, const std::string& name) {
  const std::scoped_lock lock(mutex_);
  mark(lane, numbers_.try_emplace(name, numbers_.size() + 1).first->second);
}

void Watchdog::leave(int lane) { mark(lane, 0); }

void Watchdog::mark(int lane, int64_t call) const {
  kernel::for_each_index(device_, 1, kernel::MarkLane{static_cast<kernel::LaneState*>(marks_.raw()) + lane, call});
}

void Watchdog::watch(const std::stop_token& stop) {
  constexpr double interval = 0.1;
  const volatile auto* state = static_cast<const kernel::LaneState*>(marks_.raw());
  std::array<int64_t, lanes> changes{};
  std::array<double, lanes> stuck{};  // counted in looks, so that time spent suspended does not count
  while (!stop.stop_requested()) {
    std::this_thread::sleep_for(std::chrono::duration<double>(interval));
    for (int lane = 0; lane < lanes; ++lane) {
      const int64_t call = state[lane].call;
      const int64_t now = state[lane].changes;
      stuck[lane] = std::exchange(changes[lane], now) == now && call != 0 ? stuck[lane] + interval : 0;
      if (stuck[lane] <= *timeout_) continue;
      const std::scoped_lock lock(mutex_);
      for (const auto& [name, number] : numbers_) {
        if (number == call)
          report_stall(text("{} timed out after {:g} s: another rank has stalled", name, timeout_->load()));
      }
      stuck[lane] = 0;
    }
  }
}

}  // namespace tessera
