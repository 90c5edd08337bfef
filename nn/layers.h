// The standard layers. Their names and first values are PyTorch's.
#pragma once

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>
#include <tessera/ops/conv/conv.h>
#include <tessera/ops/norm/batch_norm.h>

namespace tessera::nn {

struct LinearOptions {
  bool bias = true;
  ComputeCopy copy = ComputeCopy::rounded;  ///< With `none`, the layer stays float32 in a bfloat16 model.
};

class Linear : public Layer {
 public:
  Linear(int64_t inputs, int64_t outputs, LinearOptions options = {});
  Tensor forward(const Tensor& x) override;
  std::string describe() const override;

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  Parameter weight_;
  Parameter bias_;
};

/// The same along the height and the width.
struct Conv2dOptions {
  int64_t stride = 1;
  int64_t padding = 0;
  int64_t dilation = 1;
  bool bias = true;
  int64_t groups = 1;
};

class Conv2d : public Layer {
 public:
  Conv2d(int64_t inputs, int64_t outputs, int64_t window, Conv2dOptions options = {});
  /// With a window of [height, width].
  Conv2d(int64_t inputs, int64_t outputs, std::array<int64_t, 2> window, Conv2dOptions options = {});
  Tensor forward(const Tensor& x) override;
  std::string describe() const override;

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  ConvOptions options_;
  Parameter weight_;
  Parameter bias_;
};

struct BatchNormLayerOptions {
  double momentum = 0.1;
  double eps = 1e-5;
};

/// Over [B, C, ...].
class BatchNorm : public Layer {
 public:
  explicit BatchNorm(int64_t channels, BatchNormLayerOptions options = {});
  Tensor forward(const Tensor& x) override { return forward(x, {}); }
  /// Adds a residual and applies an activation in the same pass.
  Tensor forward(const Tensor& x, const Epilogue& then);
  /// Takes the training statistics over all the ranks of `group`, whose batches may differ in size.
  void synchronize(const Group& group);
  /// Uses the running statistics in training too, and leaves them as they are.
  void freeze_statistics() { frozen_ = true; }
  std::string describe() const override;

  const Parameter& weight() const { return weight_; }
  const Parameter& bias() const { return bias_; }

 private:
  BatchNormLayerOptions options_;
  Parameter weight_;
  Parameter bias_;
  Tensor running_mean_;
  Tensor running_var_;
  std::function<Tensor(const Tensor&)> gather_;
  bool frozen_ = false;
};

class PReLU : public Layer {
 public:
  explicit PReLU(int64_t channels = 1);
  Tensor forward(const Tensor& x) override;
  std::string describe() const override;

  /// For the batch norm before it to apply.
  Epilogue fused() const { return {.slope = weight_.value()}; }

 private:
  Parameter weight_;
};

class ReLU : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
  std::string describe() const override { return "ReLU"; }
};

/// Does nothing in evaluation.
class Dropout : public Layer {
 public:
  explicit Dropout(double probability);
  Tensor forward(const Tensor& x) override;
  std::string describe() const override;

 private:
  double probability_;
};

/// Joins every axis but the first.
class Flatten : public Layer {
 public:
  Tensor forward(const Tensor& x) override;
  std::string describe() const override { return "Flatten"; }
};

/// Layers applied in turn, named "0", "1" and so on.
class Sequential : public Layer {
 public:
  template <class Kind, class... Arguments>
  Kind& add(Arguments&&... arguments) {
    Kind& layer =
        add_module(std::to_string(layers_.size()), std::make_shared<Kind>(std::forward<Arguments>(arguments)...));
    layers_.push_back(&layer);
    return layer;
  }

  Tensor forward(const Tensor& x) override;
  std::string describe() const override { return "Sequential"; }

 private:
  std::vector<Layer*> layers_;
};

}  // namespace tessera::nn
