#include <algorithm>
#include <cmath>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

void add_pooling(Table& table, const Shape& shape, const PoolOptions& options) {
  const auto pooled = [=](const Array& x, double start, const std::function<double(double, double)>& combine) {
    Shape result = shape;
    for (const int side : {0, 1}) {
      result[2 + side] =
          (shape[2 + side] + 2 * options.padding[side] - options.window[side]) / options.stride[side] + 1;
    }
    return tabulate(result, [&](const Index& i) {
      double value = start;
      each_index({options.window[0], options.window[1]}, [&](const Index& tap) {
        const int64_t row = i[2] * options.stride[0] - options.padding[0] + tap[0];
        const int64_t column = i[3] * options.stride[1] - options.padding[1] + tap[1];
        if (row < 0 || row >= shape[2] || column < 0 || column >= shape[3]) return;
        value = combine(value, x({i[0], i[1], row, column}));
      });
      return value;
    });
  };
  const double area = options.window[0] * options.window[1];
  table.push_back(
      {"max_pool2d",
       {{shape}},
       [=](const Tensors& in) { return max_pool2d(in[0], options); },
       [=](const Arrays& in) { return pooled(in[0], -9, [](double a, double b) { return std::max(a, b); }); }});
  table.push_back(
      {"avg_pool2d",
       {{shape}},
       [=](const Tensors& in) { return avg_pool2d(in[0], options); },
       [=](const Arrays& in) { return pooled(in[0], 0, [=](double a, double b) { return a + b / area; }); }});
}

Array plain_gem(const Array& x, double p) {
  return tabulate({x.shape[0], x.shape[1]}, [&](const Index& i) {
    const auto power = [&](const Index& at) { return std::pow(std::max(x({i[0], i[1], at[0], at[1]}), 1e-6), p); };
    return std::pow(total({x.shape[2], x.shape[3]}, power) / static_cast<double>(x.shape[2] * x.shape[3]), 1 / p);
  });
}

}  // namespace

void add_pool_cases(Table& table) {
  add_pooling(table, {0, 8, 4, 4}, {});
  add_pooling(table, {2, 3, 5, 7}, {});
  add_pooling(table, {2, 16, 9, 12}, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
  add_pooling(table, {1, 8, 1, 1}, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
  add_pooling(table, {3, 5, 8, 6}, {.window = {2, 4}, .stride = {3, 1}, .padding = {0, 2}});
  table.push_back({"gem_pool2d",
                   {{{2, 9, 3, 5}}},
                   [](const Tensors& in) { return gem_pool2d(in[0]); },
                   [](const Arrays& in) { return plain_gem(in[0], 3); }});
  // Some channels have nothing above the floor, whose powers are too small for a float.
  table.push_back({"gem_pool2d",
                   {{{3, 8, 1, 2}}, {{1}, 8, 9, Input::statistic}},
                   [](const Tensors& in) { return gem_pool2d(in[0], in[1]); },
                   [](const Arrays& in) { return plain_gem(in[0], in[1]({0})); }});
  table.push_back({"global_avg_pool2d",
                   {{{2, 9, 3, 5}}},
                   [](const Tensors& in) { return global_avg_pool2d(in[0]); },
                   [](const Arrays& in) {
                     return tabulate({2, 9}, [&](const Index& i) {
                       return total({3, 5}, [&](const Index& at) { return in[0]({i[0], i[1], at[0], at[1]}) / 15; });
                     });
                   }});
}

}  // namespace tessera::test
