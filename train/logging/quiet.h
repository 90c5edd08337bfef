// Switches that silence this process. The trainer sets all three on every rank but 0, so that a job speaks once.
#pragma once

namespace tessera {

/// Silences progress lines and a command's printed result.
void suppress_print(bool on = true);
/// Keeps information and warnings from the present log sink. Errors still reach it.
void suppress_logging(bool on = true);
/// Silences the metric sinks, such as `metrics.jsonl`.
void suppress_metrics(bool on = true);

/// For whatever prints or records, to ask first.
bool print_suppressed();
bool metrics_suppressed();

}  // namespace tessera
