#include <tessera/core/error.h>
#include <tessera/train/metrics/metrics.h>

namespace tessera {

std::string to_string(const Metrics& metrics) {
  std::string line;
  for (const auto& [name, value] : metrics) line += text("{}{} {:.4f}", line.empty() ? "" : "  ", name, value);
  return line;
}

}  // namespace tessera
