#pragma once

#include <vector>

#include <tessera/nn/layers.h>

namespace tessera::nn {

struct MlpOptions {
  int64_t inputs = 512;
  std::vector<int64_t> widths{1024};  ///< Of the hidden layers. Without any, the network is a linear map.
  int64_t embedding = 512;
  double dropout = 0;  ///< After each hidden layer.
};

/// Linear layers with ReLU between them, over a sample of any shape. They are numbered as in PyTorch's
/// `Sequential(Flatten, Linear, ReLU, Dropout, ..., Linear)`.
class Mlp : public Sequential {
 public:
  explicit Mlp(const MlpOptions& options);
  std::string describe() const override { return "Mlp"; }
};

}  // namespace tessera::nn
