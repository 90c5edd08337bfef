#include <algorithm>
#include <numeric>

#include <tessera/core/copy.h>
#include <tessera/train/metrics/meters.h>

namespace tessera {
namespace {

void add_to(const Tensor& sum, const Tensor& value) {
  require(value.numel() == 1, "Meters::add: needs one element, but got {}", value);
  store({.tensor = sum, .add = true}, value.as_strided({}, {}));
}

}  // namespace

void Meters::add(const std::string& name, const Tensor& total, const Tensor& count) {
  const TensorOptions options{DType::float64, total.device()};
  Meter& meter = meters_[name];
  if (!meter.total.defined()) meter = {zeros({}, options), zeros({}, options), ones({}, options)};
  add_to(meter.total, total);
  add_to(meter.count, count.defined() ? count : meter.one);
}

Metrics Meters::take(const Group& group) {
  Metrics means;
  for (const auto& [name, meter] : meters_) {
    const Tensor own = from_values<double>({meter.total.item(), meter.count.item()});
    const std::vector<double> sums = group.all_reduce(own).to_vector<double>();
    if (sums[1] > 0) means[name] = sums[0] / sums[1];
    meter.total.fill(0);
    meter.count.fill(0);
  }
  return means;
}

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
