#include <algorithm>
#include <array>
#include <chrono>

#include <tessera/core/kernel/launch.h>
#include <tessera/distributed/transport.h>
#include <tessera/distributed/watchdog.h>
#include <tessera/distributed/watchdog_kernels.h>

namespace tessera {

Watchdog::Watchdog(Device device, std::shared_ptr<const std::atomic<double>> timeout,
                   std::function<std::string()> fault)
    : device_(device),
      marks_(empty_pinned({lanes, 2}, DType::int64, device)),
      timeout_(std::move(timeout)),
      fault_(std::move(fault)) {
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

std::string Watchdog::name_of(int64_t call) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::find_if(numbers_, [call](const auto& entry) { return entry.second == call; })->first;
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
      if (const std::string fault = stuck[lane] > 0 && fault_ ? fault_() : ""; !fault.empty()) {
        report_stall(text("{} failed: {}", name_of(call), fault));
        fault_ = nullptr;  // it would say the same at every look
      }
      if (stuck[lane] <= *timeout_) continue;
      report_stall(timed_out(name_of(call), *timeout_));
      stuck[lane] = 0;
    }
  }
}

}  // namespace tessera
