#pragma once

#include <map>
#include <string>

#include <tessera/core/tensor.h>
#include <tessera/distributed/group.h>
#include <tessera/train/metrics/metrics.h>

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

}  // namespace tessera
