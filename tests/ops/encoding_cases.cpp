#include <algorithm>
#include <cmath>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

Array residuals_of(const Array& x, const Array& c) {
  return tabulate({x.shape[0], x.shape[1], c.shape[0], c.shape[1]},
                  [&](const Index& i) { return x({i[0], i[1], i[3]}) - c({i[2], i[3]}); });
}

Array scaled_squares(const Array& r, const Array& scale) {
  return tabulate({r.shape[0], r.shape[1], r.shape[2]}, [&](const Index& i) {
    return scale(i) * total({r.shape[3]}, [&](const Index& d) { return std::pow(r({i[0], i[1], i[2], d[0]}), 2); });
  });
}

Array assigned(const Array& r, const Array& scale) {
  const Array z = scaled_squares(r, scale);
  return tabulate(z.shape, [&](const Index& i) {
    return 1 / total({z.shape[2]}, [&](const Index& k) { return std::exp(z({i[0], i[1], k[0]}) - z(i)); });
  });
}

Array aggregated(const Array& a, const Array& r) {
  return tabulate({r.shape[0], r.shape[2], r.shape[3]}, [&](const Index& i) {
    return total({r.shape[1]}, [&](const Index& n) { return a({i[0], n[0], i[1]}) * r({i[0], n[0], i[1], i[2]}); });
  });
}

void add_encoding(Table& table, int64_t b, int64_t n, int64_t k, int64_t d) {
  const Input x{{b, n, d}, -1, 1};
  const Input c{{k, d}, -1, 1};
  const Input r{{b, n, k, d}, -1, 1};
  const Input scale{{k}, -0.3, 0.1, Input::statistic};
  const Input a{{b, n, k}, 0, 1, Input::statistic};
  table.push_back({"residual",
                   {x, c},
                   [](const Tensors& in) { return residual(in[0], in[1]); },
                   [](const Arrays& in) { return residuals_of(in[0], in[1]); }});
  table.push_back({"square_squeeze",
                   {r},
                   [](const Tensors& in) { return square_squeeze(in[0]); },
                   [](const Arrays& in) { return scaled_squares(in[0], {{}, {1}}); }});
  table.push_back({"assign",
                   {r, scale},
                   [](const Tensors& in) { return assign(in[0], in[1]); },
                   [](const Arrays& in) { return assigned(in[0], in[1]); }});
  table.push_back({"aggregate",
                   {a, r},
                   [](const Tensors& in) { return aggregate(in[0], in[1]); },
                   [](const Arrays& in) { return aggregated(in[0], in[1]); }});
  table.push_back({"scaled_l2",
                   {x, c, scale},
                   [](const Tensors& in) { return scaled_l2(in[0], in[1], in[2]); },
                   [](const Arrays& in) { return scaled_squares(residuals_of(in[0], in[1]), in[2]); }});
  table.push_back({"aggregate_residuals",
                   {a, x, c},
                   [](const Tensors& in) { return aggregate_residuals(in[0], in[1], in[2]); },
                   [](const Arrays& in) { return aggregated(in[0], residuals_of(in[1], in[2])); }});
  table.push_back({"encoding",
                   {x, c, scale},
                   [](const Tensors& in) { return encoding(transpose(in[0]), in[1], in[2]); },
                   [](const Arrays& in) {
                     const Array residuals = residuals_of(in[0], in[1]);
                     return aggregated(assigned(residuals, in[2]), residuals);
                   }});
}

void add_moments(Table& table, const Shape& shape) {
  const Input channel{{shape[1]}, 0.5, 1.5, Input::statistic};
  Shape others = shape;
  others[1] = 1;
  table.push_back({"sum_square",
                   {{shape}},
                   [](const Tensors& in) {
                     const auto [sums, squares] = sum_square(in[0]);
                     return 3 * sums + squares;
                   },
                   [=](const Arrays& in) {
                     return tabulate({shape[1]}, [&](const Index& c) {
                       return total(others, [&](Index i) { return i[1] = c[0], in[0](i) * (3 + in[0](i)); });
                     });
                   }});
  table.push_back({"batch_norm_train",
                   {{shape}, channel, channel, channel, channel},
                   [](const Tensors& in) { return batch_norm_train(in[0], in[1], in[2], in[3], in[4]); },
                   [=](const Arrays& in) {
                     return tabulate(shape, [&](const Index& i) {
                       const Index c{i[1]};
                       return in[1](c) * (in[0](i) - in[3](c)) / in[4](c) + in[2](c);
                     });
                   }});
}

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

}  // namespace

void add_encoding_cases(Table& table) {
  add_encoding(table, 0, 3, 2, 4);
  add_encoding(table, 2, 0, 2, 4);
  add_encoding(table, 1, 1, 1, 1);
  add_encoding(table, 3, 7, 5, 13);
  add_encoding(table, 2, 19, 8, 16);
  for (const Shape& shape : {Shape{0, 3}, {5, 2}, {3, 9, 4, 5}}) add_moments(table, shape);

  add_pooling(table, {0, 8, 4, 4}, {});
  add_pooling(table, {2, 3, 5, 7}, {});
  add_pooling(table, {2, 16, 9, 12}, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
  add_pooling(table, {1, 8, 1, 1}, {.window = {3, 3}, .stride = {2, 2}, .padding = {1, 1}});
  add_pooling(table, {3, 5, 8, 6}, {.window = {2, 4}, .stride = {3, 1}, .padding = {0, 2}});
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
