#include <cmath>

#include <tessera/nn/layers.h>
#include <tessera/ops/ops.h>

namespace tessera::nn {
namespace {

constexpr ParameterOptions full_precision{.copy = ComputeCopy::none};

/// Uniform in +-1 / sqrt(fan_in).
Tensor initial_values(const Shape& shape, int64_t fan_in) {
  const double bound = fan_in > 0 ? 1 / std::sqrt(static_cast<double>(fan_in)) : 0;
  return (rand(shape) - 0.5) * (2 * bound);
}

}  // namespace

Linear::Linear(int64_t inputs, int64_t outputs, LinearOptions options)
    : weight_(add_parameter("weight", initial_values({outputs, inputs}, inputs), {options.copy})) {
  if (options.bias) bias_ = add_parameter("bias", initial_values({outputs}, inputs), {options.copy});
}

Tensor Linear::forward(const Tensor& x) { return linear(x, weight_.value(), bias_.value()); }

std::string Linear::describe() const {
  return text("Linear({} => {})", weight_.master().size(1), weight_.master().size(0));
}

Conv2d::Conv2d(int64_t inputs, int64_t outputs, int64_t window, Conv2dOptions options)
    : Conv2d(inputs, outputs, std::array{window, window}, options) {}

Conv2d::Conv2d(int64_t inputs, int64_t outputs, std::array<int64_t, 2> window, Conv2dOptions options)
    : options_{{options.stride, options.stride},
               {options.padding, options.padding},
               {options.dilation, options.dilation},
               options.groups} {
  require(options.groups > 0 && inputs % options.groups == 0 && outputs % options.groups == 0,
          "Conv2d: {} inputs and {} outputs do not divide into {} groups", inputs, outputs, options.groups);
  const Shape filters{outputs, inputs / options.groups, window[0], window[1]};
  const int64_t fan_in = filters[1] * window[0] * window[1];
  weight_ = add_parameter("weight", initial_values(filters, fan_in).channels_last());
  if (options.bias) bias_ = add_parameter("bias", initial_values({outputs}, fan_in));
}

Tensor Conv2d::forward(const Tensor& x) {
  const Tensor y = conv2d(x, weight_.value(), options_);
  return bias_.defined() ? y + reshape(bias_.value(), {y.size(1), 1, 1}) : y;
}

std::string Conv2d::describe() const {
  const Shape& shape = weight_.master().shape();
  return text("Conv2d({} => {}, {}x{}, stride {}{})", shape[1] * options_.groups, shape[0], shape[2], shape[3],
              options_.stride[0], options_.groups == 1 ? "" : text(", {} groups", options_.groups));
}

BatchNorm::BatchNorm(int64_t channels, BatchNormLayerOptions options)
    : options_(options),
      weight_(add_parameter("weight", ones({channels}), full_precision)),
      bias_(add_parameter("bias", zeros({channels}), full_precision)),
      running_mean_(zeros({channels})),
      running_var_(ones({channels})) {
  add_buffer("running_mean", running_mean_);
  add_buffer("running_var", running_var_);
}

Tensor BatchNorm::forward(const Tensor& x, const Epilogue& then) {
  return batch_norm(x, {weight_.value(), bias_.value(), running_mean_, running_var_},
                    {.training = training() && !frozen_,
                     .momentum = options_.momentum,
                     .eps = options_.eps,
                     .then = then,
                     .gather = gather_});
}

void BatchNorm::synchronize(const Group& group) {
  gather_ = nullptr;
  if (group.size() > 1) gather_ = [group](const Tensor& totals) { return group.all_gather(totals); };
}

std::string BatchNorm::describe() const { return text("BatchNorm({})", running_mean_.numel()); }

PReLU::PReLU(int64_t channels) : weight_(add_parameter("weight", full({channels}, 0.25), full_precision)) {}
Tensor PReLU::forward(const Tensor& x) { return prelu(x, weight_.value()); }
std::string PReLU::describe() const { return text("PReLU({})", weight_.master().numel()); }

Tensor ReLU::forward(const Tensor& x) { return relu(x); }

Dropout::Dropout(double probability) : probability_(probability) {
  require(0 <= probability && probability <= 1, "Dropout: the probability is {}, but must lie in [0, 1]", probability);
}

Tensor Dropout::forward(const Tensor& x) { return training() ? dropout(x, probability_) : x; }
std::string Dropout::describe() const { return text("Dropout({})", probability_); }

Tensor Flatten::forward(const Tensor& x) { return flatten(x, 1); }

Tensor Sequential::forward(const Tensor& x) {
  Tensor y = x;
  for (Layer* layer : layers_) y = layer->forward(y);
  return y;
}

}  // namespace tessera::nn
