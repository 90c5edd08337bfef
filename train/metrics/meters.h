#pragma once

#include <map>
#include <string>

#include <tessera/core/tensor.h>
#include <tessera/distributed/group.h>
#include <tessera/train/logging/metrics.h>

namespace tessera {

/// Running means that live on the device, so that a graph can replay `add`. Every step must add to the same names.
class Meters {
 public:
  /// Adds `total`, which is the sum of `count` observations. Each is one element of any type; no count means 1.
  void add(const std::string& name, const Tensor& total, const Tensor& count = {});

  /// The means since the last call, over the ranks of `group`, of the meters that have observations. Waits for the
  /// device.
  Metrics take(const Group& group = {});

 private:
  struct Meter {
    Tensor total;
    Tensor count;
    Tensor one;
  };

  std::map<std::string, Meter> meters_;
};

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
