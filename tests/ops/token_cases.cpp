#include <cmath>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

/// The same mask at every call, on every device.
DropoutMask fixed_mask(const Tensor& x, double probability, uint32_t number) {
  return {probability, {from_values<int64_t>({5, 0}).to(x.device())}, number};
}

/// What that mask multiplies an element of a matrix of `width` columns by.
double mask_factor(double probability, uint32_t number, int64_t width, int64_t row, int64_t column) {
  const RandomBlock block = philox({.seed = 5, .purpose = number}, row * ((width + 7) / 8) + column / 8);
  const uint32_t word = block.words[column % 8 / 2];
  return (column % 2 == 0 ? word % 65536 : word / 65536) < probability * 65536 ? 0 : 1 / (1 - probability);
}

Array normalised(const Array& z, const Array& weight, const Array& bias) {
  const int64_t width = z.shape[1];
  const auto row_means = [&](const auto& term) {
    return tabulate({z.shape[0], 1}, [&](const Index& i) {
      return total({width}, [&](const Index& k) { return term(Index{i[0], k[0]}); }) / width;
    });
  };
  const Array mean = row_means(z);
  const Array variance = row_means([&](const Index& i) { return std::pow(z(i) - mean(i), 2); });
  return tabulate(
      z.shape, [&](const Index& i) { return (z(i) - mean(i)) / std::sqrt(variance(i) + 1e-5) * weight(i) + bias(i); });
}

void add_layer_norms(Table& table, const Shape& shape) {
  const int64_t width = shape[1];
  const Input vector{{width}, 0.5, 1.5, Input::statistic};
  const Input carried{shape, -2, 2, Input::statistic};
  table.push_back({"layer_norm",
                   {{shape}},
                   [](const Tensors& in) { return layer_norm(in[0]); },
                   [](const Arrays& in) { return normalised(in[0], {{}, {1}}, {{}, {0}}); }});
  table.push_back({"layer_norm",
                   {{shape}, vector},
                   [](const Tensors& in) { return layer_norm(in[0], in[1], in[1]); },
                   [](const Arrays& in) { return normalised(in[0], in[1], in[1]); }});
  table.push_back({"layer_norm",
                   {{shape}, vector, vector, vector, carried},
                   [](const Tensors& in) {
                     return layer_norm(in[0], in[1], in[2],
                                       {.input_bias = in[3], .dropout = fixed_mask(in[0], 0.25, 1), .residual = in[4]});
                   },
                   [=](const Arrays& in) {
                     const auto z = [&](const Index& i) {
                       return in[4](i) + mask_factor(0.25, 1, width, i[0], i[1]) * (in[0](i) + in[3](i));
                     };
                     return normalised(tabulate(shape, z), in[1], in[2]);
                   }});
  table.push_back({"gated_layer_norm",
                   {{shape}, vector, vector, vector, carried, {shape}, vector},
                   [](const Tensors& in) {
                     const CopyGate gate{in[4], in[5], in[6], fixed_mask(in[0], 0.25, 2)};
                     const Rounded y = gated_layer_norm(in[0], in[1], in[2], gate, {.input_bias = in[3]});
                     return y.wide + y.narrow.to(y.wide.dtype());
                   },
                   [=](const Arrays& in) {
                     const Array n =
                         normalised(tabulate(shape, [&](const Index& i) { return in[0](i) + in[3](i); }), in[1], in[2]);
                     return tabulate(shape, [&](const Index& i) {
                       const double gate =
                           mask_factor(0.25, 2, 1, i[0], 0) > 0 ? 1 / (1 + std::exp(-in[5](i) - in[6](i))) : 0;
                       return 2 * ((1 - gate) * in[4](i) + gate * n(i));
                     });
                   }});
}

/// Parts of 16, 3, 8, 1 and 9 columns, which begin at 0, 16, 24, 32 and 40 of 56.
void add_split(Table& table, int64_t rows) {
  static constexpr int64_t widths[] = {16, 3, 8, 1, 9};
  static constexpr int64_t firsts[] = {0, 16, 24, 32, 40};
  static constexpr bool relus[] = {true, false, false, false, true};
  static constexpr double drops[] = {0.5, 0.25, 0.25, 0, 0.5};
  table.push_back({"split_projections",
                   {{{rows, 56}}, {{56}, -1, 1, Input::statistic}},
                   [](const Tensors& in) {
                     std::vector<ProjectionPart> parts;
                     parts.reserve(5);
                     for (int p = 0; p < 5; ++p) parts.push_back({widths[p], relus[p], fixed_mask(in[0], drops[p], p)});
                     return concatenate(split_projections(in[0], in[1], parts), 1);
                   },
                   [=](const Arrays& in) {
                     return tabulate({rows, 37}, [&](const Index& i) {
                       int p = 0;
                       int64_t column = i[1];
                       while (column >= widths[p]) column -= widths[p++];
                       const double z = in[0]({i[0], firsts[p] + column}) + in[1]({firsts[p] + column});
                       return (relus[p] ? std::max(z, 0.0) : z) * mask_factor(drops[p], p, widths[p], i[0], column);
                     });
                   }});
}

}  // namespace

void add_token_cases(Table& table) {
  for (const Shape& shape : {Shape{9, 5}, {150, 24}, {6, 264}, {2, 2056}, {0, 8}}) add_layer_norms(table, shape);
  for (const int64_t rows : {0, 1, 150}) add_split(table, rows);

  // Few tokens with long runs, and many of which most go unused.
  for (const auto& [tokens, length] : {std::pair<int64_t, int64_t>{3, 300}, {500, 33}, {4, 0}}) {
    table.push_back({"embedding",
                     {{{tokens, 6}}, {{2, length}, 0, static_cast<double>(tokens), Input::integer}},
                     [](const Tensors& in) { return embedding(in[0], in[1]); },
                     [shape = Shape{2, length, 6}](const Arrays& in) {
                       return tabulate(shape, [&](const Index& i) {
                         return in[0]({static_cast<int64_t>(in[1]({i[0], i[1]})), i[2]});
                       });
                     }});
  }
}

}  // namespace tessera::test
