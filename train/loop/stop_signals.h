#pragma once

#include <array>
#include <csignal>

namespace tessera {

/// While it lives, SIGUSR1, SIGTERM, SIGINT and SIGHUP are noted, and do not end the process. A second SIGINT does.
/// Signals belong to the whole program, so only its command line makes one of these.
class StopSignals {
 public:
  StopSignals();
  ~StopSignals();
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;

  static bool received();

 private:
  static constexpr std::array numbers{SIGUSR1, SIGTERM, SIGINT, SIGHUP};
  std::array<struct sigaction, numbers.size()> outer_{};
};

}  // namespace tessera
