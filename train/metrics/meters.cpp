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

Metrics Meters::take() {
  Metrics means;
  for (const auto& [name, meter] : meters_) {
    if (const double count = meter.count.item(); count > 0) means[name] = meter.total.item() / count;
    meter.total.fill(0);
    meter.count.fill(0);
  }
  return means;
}

}  // namespace tessera
