#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// A running mean on the host, in which the past never weighs more than what is left of `window` beside the new values.
class AverageScalarMeter {
 public:
  explicit AverageScalarMeter(int64_t window);

  /// No values change nothing. Reading a tensor waits for its device; inside a step, use `Meters`.
  void update(const std::vector<double>& values);
  void update(const Tensor& values) { update(values.to_vector<double>()); }
  void clear();

  /// 0 while the meter is empty.
  double mean() const { return mean_; }
  /// How many values the mean stands for: at most the window.
  int64_t size() const { return size_; }

 private:
  int64_t window_;
  int64_t size_ = 0;
  double mean_ = 0;
};

}  // namespace tessera
