#include <atomic>

#include <tessera/core/log.h>
#include <tessera/train/logging/quiet.h>

namespace tessera {
namespace {

std::atomic<bool> no_print;
std::atomic<bool> no_logging;
std::atomic<bool> no_metrics;

}  // namespace

void suppress_print(bool on) { no_print = on; }
void suppress_metrics(bool on) { no_metrics = on; }

void suppress_logging(bool on) {
  if (no_logging.exchange(on) || !on) return;
  // The filter is never taken out, since other sinks may have been stacked on it by then.
  set_log_sink([outer = set_log_sink({})](LogLevel level, std::string_view message) {
    if (outer && (level == LogLevel::error || !no_logging)) outer(level, message);
  });
}

bool print_suppressed() { return no_print; }
bool metrics_suppressed() { return no_metrics; }

}  // namespace tessera
