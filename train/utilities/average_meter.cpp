#include <algorithm>
#include <numeric>

#include <tessera/train/utilities/average_meter.h>

namespace tessera {

AverageScalarMeter::AverageScalarMeter(int64_t window) : window_(window) {
  require(window >= 1, "AverageScalarMeter: the window is {}, but must be at least 1", window);
}

void AverageScalarMeter::update(const std::vector<double>& values) {
  if (values.empty()) return;
  const double fresh_mean = std::accumulate(values.begin(), values.end(), 0.0) / std::ssize(values);
  const int64_t fresh = std::min<int64_t>(std::ssize(values), window_);
  const int64_t old = std::min(window_ - fresh, size_);
  size_ = old + fresh;
  mean_ = old == 0 ? fresh_mean : (mean_ * old + fresh_mean * fresh) / size_;  // a NaN leaves with the rest of the past
}

void AverageScalarMeter::clear() {
  size_ = 0;
  mean_ = 0;
}

}  // namespace tessera
