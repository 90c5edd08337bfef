#include <cmath>
#include <numbers>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

Array plain_attention(const Array& qkv, int64_t heads) {
  const int64_t tokens = qkv.shape[1];
  const int64_t width = qkv.shape[2] / 3;
  const int64_t size = width / heads;
  const auto at = [&](int64_t sample, int64_t token, int64_t column) {
    return qkv.values[(sample * tokens + token) * 3 * width + column];
  };
  Array result{{qkv.shape[0], tokens, width}, std::vector<double>(qkv.values.size() / 3)};
  each_index({qkv.shape[0], tokens, heads}, [&](const Index& i) {
    const int64_t first = i[2] * size;
    double* output = &result.values[(i[0] * tokens + i[1]) * width + first];
    double weights = 0;
    for (int64_t key = 0; key < tokens; ++key) {
      double score = 0;
      for (int64_t d = first; d < first + size; ++d) score += at(i[0], i[1], d) * at(i[0], key, width + d);
      const double weight = std::exp(score / std::sqrt(size));
      weights += weight;
      for (int64_t d = 0; d < size; ++d) output[d] += weight * at(i[0], key, 2 * width + first + d);
    }
    for (int64_t d = 0; d < size; ++d) output[d] /= weights;
  });
  return result;
}

void add_attention(Table& table, int64_t samples, int64_t tokens, int64_t heads, int64_t size) {
  table.push_back({"softmax_attention",
                   {{{samples, tokens, 3 * heads * size}}},
                   [=](const Tensors& in) { return softmax_attention(in[0], heads); },
                   [=](const Arrays& in) { return plain_attention(in[0], heads); }});
}

void add_activation(Table& table, Activation activation, double (*f)(double)) {
  for (const Shape& shape : {Shape{0, 8}, {5}, {3, 2, 13}, {70, 24}}) {
    table.push_back(
        {"activate",
         {{shape, -7, 7}, {{shape.back()}, -1, 1, Input::statistic}},
         [=](const Tensors& in) { return activate(in[0], activation, in[1]); },
         [=](const Arrays& in) { return tabulate(shape, [&](const Index& i) { return f(in[0](i) + in[1](i)); }); }});
  }
  table.push_back({"activate",
                   {{{4, 16}, -200, 200}},
                   [=](const Tensors& in) { return activate(in[0], activation); },
                   [=](const Arrays& in) { return tabulate({4, 16}, [&](const Index& i) { return f(in[0](i)); }); }});
}

/// As the second of several ranks has it: a sample's place in the whole batch follows the first rank's `samples`.
DropoutMask half_of_second_rank(const Tensor& x) { return {0.5, {from_values<int64_t>({5, 0}).to(x.device()), 1}}; }

double depth_factor(int64_t samples, int64_t sample) {
  return philox({.seed = 5}, samples + sample).words[0] % 65536 < 32768 ? 0 : 2;
}

/// `z` and its norm, side by side.
Array beside_its_norm(const Array& z, const Array& weight, const Array& bias) {
  const int64_t width = z.shape[2];
  return tabulate({z.shape[0], z.shape[1], 2 * width}, [&](const Index& i) {
    if (i[2] < width) return z(i);
    const auto of_row = [&](const Index& k) { return z({i[0], i[1], k[0]}); };
    const double mean = total({width}, of_row) / width;
    const double variance = total({width}, [&](const Index& k) { return std::pow(of_row(k) - mean, 2); }) / width;
    const Index column{i[2] - width};
    return (of_row(column) - mean) / std::sqrt(variance + 0.01) * weight(column) + bias(column);
  });
}

Tensor side_by_side(const NormedStream& next) {
  return concatenate({next.stream.to(next.normed.dtype()), next.normed}, -1);
}

void add_residuals(Table& table, const Shape& shape) {
  const Input stream{shape, -2, 2, Input::statistic};
  const Input vector{{shape[2]}, 0.5, 1.5, Input::statistic};
  const auto whole_sum = [=](const Arrays& in) {
    return tabulate(shape, [&](const Index& i) {
      return in[0](i) + depth_factor(shape[0], i[0]) * in[3](i) * (in[1](i) + in[2](i));
    });
  };
  table.push_back(
      {"add_branch",
       {stream, {shape}},
       [](const Tensors& in) { return add_branch(in[0], {in[1]}).to(in[1].dtype()); },
       [=](const Arrays& in) { return tabulate(shape, [&](const Index& i) { return in[0](i) + in[1](i); }); }});
  table.push_back(
      {"add_branch",
       {stream, {shape}, vector, vector},
       [](const Tensors& in) { return add_branch(in[0], {in[1], in[2], in[3], half_of_second_rank(in[0])}); },
       whole_sum});
  table.push_back({"add_branch_and_norm",
                   {stream, {shape}, vector, vector, vector, vector},
                   [](const Tensors& in) {
                     return side_by_side(add_branch_and_norm(in[0], {in[1], in[2], in[3], half_of_second_rank(in[0])},
                                                             {in[4], in[5], 0.01, in[1].dtype()}));
                   },
                   [=](const Arrays& in) { return beside_its_norm(whole_sum(in), in[4], in[5]); }});
  table.push_back({"add_branch_and_norm",
                   {stream, vector, {{}}},
                   [](const Tensors& in) {
                     return side_by_side(add_branch_and_norm(in[0], {}, {in[1], in[1], 0.01, in[2].dtype()}));
                   },
                   [](const Arrays& in) { return beside_its_norm(in[0], in[1], in[1]); }});
}

/// What PyTorch's `interpolate` makes of each of three samples, at two.
void add_resampling(Table& table, Resampling resampling, const std::vector<double>& three_to_two) {
  table.push_back({"resample_grid",
                   {{{3, 3, 5}, -2, 2, Input::statistic}},
                   [=](const Tensors& in) { return resample_grid(in[0], {2, 2}, resampling); },
                   [weights = Array{{2, 3}, three_to_two}](const Arrays& in) {
                     return tabulate({2, 2, 5}, [&](const Index& i) {
                       return total({3, 3}, [&](const Index& k) {
                         return weights({i[0], k[0]}) * weights({i[1], k[1]}) * in[0]({k[0], k[1], i[2]});
                       });
                     });
                   }});
}

}  // namespace

void add_transformer_cases(Table& table) {
  add_attention(table, 0, 3, 2, 4);
  add_attention(table, 1, 1, 1, 1);
  add_attention(table, 2, 13, 3, 5);
  add_attention(table, 2, 40, 2, 32);
  add_attention(table, 1, 9, 1, 128);
  for (const int64_t tokens : {63, 64, 65}) add_attention(table, 1, tokens, 2, 8);  // around a GPU's tile
  for (const int64_t tokens : {3, 64, 145}) add_attention(table, 2, tokens, 2, 64);
  add_attention(table, 1, 300, 1, 64);
  add_attention(table, 1, 81, 2, 80);
  add_attention(table, 1, 130, 1, 120);
  add_attention(table, 1, 601, 3, 2);  // more than one chunk on a CPU

  add_activation(table, Activation::gelu, [](double x) { return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2; });
  add_activation(table, Activation::quick_gelu, [](double x) { return x / (1 + std::exp(-1.702 * x)); });
  add_activation(table, Activation::relu6, [](double x) { return std::fmin(std::fmax(x, 0), 6); });
  for (const Shape& shape : {Shape{0, 2, 8}, {6, 3, 13}, {7, 11, 64}, {3, 3, 132}}) add_residuals(table, shape);

  add_resampling(table, Resampling::bicubic, {0.7734375, 0.26171875, -0.03515625, -0.03515625, 0.26171875, 0.7734375});
  add_resampling(table, Resampling::antialiased,
                 {0.6500802568218298, 0.3900481540930979, -0.04012841091492772, -0.04012841091492772,
                  0.3900481540930979, 0.6500802568218298});
  add_resampling(table, Resampling::aligned_corners, {1, 0, 0, 0, 0, 1});
  table.push_back({"prepend_tokens",
                   {{{1, 2, 5}}, {{3, 4, 5}}},
                   [](const Tensors& in) { return prepend_tokens(in[0], in[1]); },
                   [](const Arrays& in) {
                     return tabulate({3, 6, 5}, [&](const Index& i) {
                       return i[1] < 2 ? in[0](i) : in[1]({i[0], i[1] - 2, i[2]});
                     });
                   }});
}

}  // namespace tessera::test
