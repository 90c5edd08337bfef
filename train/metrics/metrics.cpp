#include <tessera/core/error.h>
#include <tessera/train/metrics/metrics.h>

namespace tessera {

bool counts_left_out(std::string_view name) { return name.ends_with("unmatched_queries"); }

std::string format_figure(std::string_view name, double value) {
  return text("{:.{}f}", value, counts_left_out(name) ? 0 : 4);
}

std::string to_string(const Metrics& metrics) {
  std::string line;
  for (const auto& [name, value] : metrics) {
    line += text("{}{} {}", line.empty() ? "" : "  ", name, format_figure(name, value));
  }
  return line;
}

}  // namespace tessera
