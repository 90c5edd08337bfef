#include <atomic>

#include <tessera/train/loop/stop_signals.h>

namespace tessera {
namespace {

std::atomic<bool> noted;
static_assert(decltype(noted)::is_always_lock_free, "a signal handler writes it");

}  // namespace

StopSignals::StopSignals() {
  noted = false;
  for (size_t i = 0; i < numbers.size(); ++i) {
    sigaction(numbers[i], nullptr, &outer_[i]);
    if (numbers[i] == SIGHUP && outer_[i].sa_handler == SIG_IGN) continue;  // under nohup, a run outlives its terminal
    struct sigaction action{};
    action.sa_handler = [](int) { noted = true; };
    // A scheduler and a launcher may each pass on the same signal, but a person who repeats Ctrl-C means it.
    action.sa_flags = numbers[i] == SIGINT ? SA_RESTART | SA_RESETHAND : SA_RESTART;
    sigaction(numbers[i], &action, nullptr);
  }
}

StopSignals::~StopSignals() {
  for (size_t i = 0; i < numbers.size(); ++i) sigaction(numbers[i], &outer_[i], nullptr);
}

bool StopSignals::received() { return noted; }

}  // namespace tessera
