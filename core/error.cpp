#include <array>

#include <tessera/core/error.h>

namespace tessera {

std::string to_string(const std::vector<int64_t>& values) {
  std::string joined;
  for (const int64_t value : values) joined += (joined.empty() ? "" : ", ") + std::to_string(value);
  return "[" + joined + "]";
}

std::string format_bytes(int64_t bytes) {
  if (bytes < 1024) return text("{} bytes", bytes);
  constexpr std::array units{"KiB", "MiB", "GiB", "TiB", "PiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024 && unit + 1 < units.size(); ++unit) size /= 1024;
  return text("{:.2f} {}", size, units[unit]);
}

}  // namespace tessera
