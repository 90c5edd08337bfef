#include <tessera/core/error.h>
#include <tessera/train/metrics/metrics.h>

namespace tessera {

std::string to_string(const Metrics& metrics) {
  std::string line;
  for (const auto& [name, value] : metrics) {
    const bool is_count = name.ends_with("queries");
    line += text("{}{} {:.{}f}", line.empty() ? "" : "  ", name, value, is_count ? 0 : 4);
  }
  return line;
}

}  // namespace tessera
