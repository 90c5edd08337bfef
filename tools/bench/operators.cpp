// The general operators, each once in every floating type. torch_operators.py has the same table.
#include <tessera/core/random.h>
#include <tessera/ops/ops.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

using In = const std::vector<Tensor>&;

struct Case {
  std::string name;
  std::vector<Tensor> inputs;
  std::function<Tensor(In)> compute;
};
using Cases = std::vector<Case>;

/// Ordinary inputs. A CPU gets a sixteenth of a GPU's.
struct Inputs {
  TensorOptions options;
  int64_t batch = options.device.is_cuda() ? 64 : 4;
  int64_t rows = 128 * batch;
  static constexpr int64_t width = 1024;
  static constexpr int64_t channels = 128;

  /// In the domain of every function.
  Tensor draw(const Shape& shape) const { return 0.1 + 0.8 * rand(shape, options); }
  Tensor matrix() const { return draw({rows, width}); }
  Tensor images() const { return draw({batch, channels, 28, 28}).channels_last(); }
  Tensor gains(int64_t count) const { return draw({count}).to(wide(options.dtype)); }
  Tensor indices(const Shape& shape, int64_t limit) const {
    return (rand(shape, {DType::float64, options.device}) * static_cast<double>(limit)).to(DType::int64);
  }
};

Cases elementwise(const Inputs& make) {
  const Tensor x = make.matrix();
  const Tensor y = make.matrix();
  Cases cases{{"add", {x, y}, [](In in) { return in[0] + in[1]; }},
              {"add a row", {x, make.draw({Inputs::width})}, [](In in) { return in[0] + in[1]; }},
              {"subtract", {x, y}, [](In in) { return in[0] - in[1]; }},
              {"multiply", {x, y}, [](In in) { return in[0] * in[1]; }},
              {"divide", {x, y}, [](In in) { return in[0] / in[1]; }},
              {"maximum", {x, y}, [](In in) { return maximum(in[0], in[1]); }},
              {"minimum", {x, y}, [](In in) { return minimum(in[0], in[1]); }},
              {"less and where", {x, y}, [](In in) { return where(in[0] < in[1], in[0], in[1]); }},
              {"clamp", {x}, [](In in) { return clamp(in[0], 0.3, 0.7); }},
              {"pow", {x}, [](In in) { return pow(in[0], 1.7); }},
              {"dropout", {x}, [](In in) { return dropout(in[0], 0.1); }},
              {"gelu", {x}, [](In in) { return activate(in[0], Activation::gelu); }}};
  const std::pair<const char*, Tensor (*)(const Tensor&)> functions[] = {
      {"abs", abs}, {"square", square}, {"sqrt", sqrt}, {"rsqrt", rsqrt}, {"exp", exp},         {"log", log},
      {"sin", sin}, {"cos", cos},       {"acos", acos}, {"tanh", tanh},   {"sigmoid", sigmoid}, {"relu", relu}};
  for (const auto& [name, function] : functions)
    cases.push_back({name, {x}, [f = function](In in) { return f(in[0]); }});
  return cases;
}

Cases along_axes(const Inputs& make) {
  const Tensor x = make.matrix();
  const Tensor labels = make.indices({make.rows}, Inputs::width);
  const Tensor gains = make.gains(Inputs::width);
  Cases cases{{"sum of all", {x}, [](In in) { return sum(in[0]); }},
              {"topk", {x}, [](In in) { return topk(in[0], 10).values; }},
              {"cross_entropy", {x}, [labels](In in) { return cross_entropy(in[0], labels); }},
              {"layer_norm", {x, gains, gains.clone()}, [](In in) { return layer_norm(in[0], in[1], in[2]); }}};
  for (const int64_t axis : {0, 1}) {
    const auto add = [&](const char* name, const std::function<Tensor(In)>& compute) {
      cases.push_back({text("{} along {}", name, axis), {x}, compute});
    };
    add("sum", [axis](In in) { return sum(in[0], {axis}); });
    add("mean", [axis](In in) { return mean(in[0], {axis}); });
    add("max", [axis](In in) { return max(in[0], {axis}); });
    add("cumsum", [axis](In in) { return cumsum(in[0], axis); });
    add("softmax", [axis](In in) { return softmax(in[0], axis); });
    add("log_softmax", [axis](In in) { return log_softmax(in[0], axis); });
    add("normalize", [axis](In in) { return normalize(in[0], axis); });
  }
  return cases;
}

Cases moves(const Inputs& make) {
  const Tensor x = make.matrix();
  const Tensor columns = make.indices({make.rows, 256}, Inputs::width);
  const Tensor rows = make.indices({make.rows}, make.rows);
  return {{"transpose", {x}, [](In in) { return transpose(in[0]).contiguous(); }},
          {"concatenate", {x, make.matrix()}, [](In in) { return concatenate(in, 1); }},
          {"gather", {x}, [columns](In in) { return gather(in[0], 1, columns); }},
          {"index_select", {x}, [rows](In in) { return index_select(in[0], 0, rows); }},
          {"embedding", {x}, [rows](In in) { return embedding(in[0], rows); }}};
}

Cases products(const Inputs& make) {
  const Tensor weight = make.draw({Inputs::width, Inputs::width});
  const Shape batched{8 * make.batch, 128, 128};
  return {{"linear",
           {make.matrix(), weight, make.draw({Inputs::width})},
           [](In in) { return linear(in[0], in[1], in[2]); }},
          {"matmul", {make.draw(batched), make.draw(batched)}, [](In in) { return matmul(in[0], in[1]); }},
          {"softmax_attention", {make.draw({make.batch, 197, int64_t{3} * 384})}, [](In in) {
             return softmax_attention(in[0], 6);
           }}};
}

Cases of_images(const Inputs& make) {
  constexpr int64_t channels = Inputs::channels;
  const Tensor x = make.images();
  const auto filters = [&](int64_t inputs) { return make.draw({channels, inputs, 3, 3}).channels_last(); };
  constexpr PoolOptions pool{.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}};
  return {{"conv2d", {x, filters(channels)}, [](In in) { return conv2d(in[0], in[1], {.padding = {1, 1}}); }},
          {"depthwise conv2d",
           {x, filters(1)},
           [](In in) { return conv2d(in[0], in[1], {.padding = {1, 1}, .groups = channels}); }},
          {"batch_norm",
           {x, make.gains(channels), make.gains(channels)},
           [](In in) { return batch_norm(in[0], {in[1], in[2]}); }},
          {"prelu", {x, make.gains(channels)}, [](In in) { return prelu(in[0], in[1]); }},
          {"max_pool2d", {x}, [pool](In in) { return max_pool2d(in[0], pool); }},
          {"avg_pool2d", {x}, [pool](In in) { return avg_pool2d(in[0], pool); }},
          {"global_avg_pool2d", {x}, [](In in) { return global_avg_pool2d(in[0]); }},
          {"gem_pool2d", {x}, [](In in) { return gem_pool2d(in[0]); }}};
}

}  // namespace

void operators() {
  const Device device = cuda_available() ? Device::cuda() : Device::cpu();
  for (const DType dtype : {DType::bfloat16, DType::float32, DType::float64}) {
    for (const auto family : {elementwise, along_axes, moves, products, of_images}) {
      for (const Case& one : family({{dtype, device}}))
        measure_both_passes(text("operator {} {}", one.name, dtype), one.inputs, one.compute, {.repeats = 7});
    }
  }
}

}  // namespace tessera::bench
