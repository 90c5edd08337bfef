#include <cmath>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

/// For each index along `axis` of a matrix, the sum of `term` of the elements of that row or column.
Array line_totals(const Array& x, int64_t axis, double (*term)(double)) {
  return tabulate({x.shape[1 - axis]}, [&](const Index& line) {
    return total({x.shape[axis]},
                 [&](const Index& k) { return term(axis == 1 ? x({line[0], k[0]}) : x({k[0], line[0]})); });
  });
}

void add_row_cases(Table& table, const Shape& shape, int64_t axis) {
  const auto add = [&](const std::string& name, Tensor (*compute)(const Tensor&, int64_t), double (*term)(double),
                       double (*finish)(double, double)) {
    table.push_back({name,
                     {{shape}},
                     [=](const Tensors& in) { return compute(in[0], axis); },
                     [=](const Arrays& in) {
                       const Array totals = line_totals(in[0], axis, term);
                       return tabulate(shape, [&](const Index& i) { return finish(in[0](i), totals({i[1 - axis]})); });
                     }});
  };
  add("softmax", softmax, std::exp, [](double x, double sum) { return std::exp(x) / sum; });
  add("log_softmax", log_softmax, std::exp, [](double x, double sum) { return x - std::log(sum); });
  add("normalize", normalize, [](double x) { return x * x; }, [](double x, double sum) { return x / std::sqrt(sum); });
}

void add_cross_entropy(Table& table, const Shape& shape, CrossEntropyOptions options) {
  const auto expected = [=](const Arrays& in) {
    const Array totals = line_totals(in[0], 1, std::exp);
    Array losses = tabulate({shape[0]}, [&](const Index& b) {
      return in[1](b) < 0 ? 0
                          : total(
                                {shape[1]},
                                [&](const Index& c) {
                                  const double target = options.label_smoothing / shape[1] +
                                                        (c[0] == in[1](b) ? 1 - options.label_smoothing : 0);
                                  return target * (std::log(totals(b)) - in[0]({b[0], c[0]}));
                                });
    });
    if (options.per_sample) return losses;
    const double valid = total({shape[0]}, [&](const Index& b) { return in[1](b) < 0 ? 0 : 1; });
    return Array{{}, {total(losses.shape, losses) / std::max(valid, 1.)}};
  };
  table.push_back({"cross_entropy",
                   {{shape}, {{shape[0]}, -1, static_cast<double>(shape[1]), Input::integer}},
                   [=](const Tensors& in) { return cross_entropy(in[0], in[1], options); },
                   expected});
}

enum class Activation { none, relu, prelu };

void add_batch_norm(Table& table, const Shape& shape, bool training, Activation activation, bool residual) {
  const Input channel{{shape[1]}, 0.5, 1.5, Input::statistic};
  const auto compute = [=](const Tensors& in) {
    const Epilogue then{.residual = residual ? in[1] : Tensor{},
                        .relu = activation == Activation::relu,
                        .slope = activation == Activation::prelu ? in[4] - 1 : Tensor{}};
    const TensorOptions options = in[2].options();
    return batch_norm(in[0], {in[2], in[3] - 1, full({shape[1]}, 0.25, options), full({shape[1]}, 2, options)},
                      {.training = training, .then = then});
  };
  const auto expected = [=](const Arrays& in) {
    Shape others = shape;
    others[1] = 1;
    const auto average = [&](const std::function<double(const Index&)>& term) {
      return tabulate({shape[1]}, [&](const Index& c) {
        return total(others, [&](Index i) { return i[1] = c[0], term(i); }) / element_count(others);
      });
    };
    const Array mean = training ? average(in[0]) : Array{{}, {0.25}};
    const auto squared = [&](const Index& i) { return std::pow(in[0](i) - mean({i[1]}), 2); };
    const Array variance = training ? average(squared) : Array{{}, {2}};
    return tabulate(shape, [&](const Index& i) {
      const Index c{i[1]};
      const double z =
          (in[0](i) - mean(c)) / std::sqrt(variance(c) + 1e-5) * in[2](c) + in[3](c) - 1 + (residual ? in[1](i) : 0);
      return z > 0 || activation == Activation::none ? z : activation == Activation::relu ? 0 : (in[4](c) - 1) * z;
    });
  };
  table.push_back({"batch_norm", {{shape}, {shape}, channel, channel, channel}, compute, expected});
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

}  // namespace

void add_normalisation_cases(Table& table) {
  for (const Shape& shape : {Shape{0, 3}, {1, 1}, {11, 3}, {13, 67}, {3, 2053}}) {
    add_row_cases(table, shape, 0);
    add_row_cases(table, shape, 1);
    add_cross_entropy(table, shape, {});
    add_cross_entropy(table, shape, {.label_smoothing = 0.2, .per_sample = true});
  }
  for (const Shape& shape : {Shape{0, 8}, {7, 1}, {3, 5, 7}, {3, 24, 11, 13}, {37, 264}}) {
    add_batch_norm(table, shape, true, Activation::none, false);
    add_batch_norm(table, shape, true, Activation::none, true);
    add_batch_norm(table, shape, true, Activation::prelu, false);
    add_batch_norm(table, shape, true, Activation::relu, true);
    add_batch_norm(table, shape, false, Activation::prelu, true);
    for (const int64_t slopes : {int64_t{1}, shape[1]}) {
      table.push_back({"prelu",
                       {{shape}, {{slopes}, -1, 1, Input::statistic}},
                       [](const Tensors& in) { return prelu(in[0], in[1]); },
                       [=](const Arrays& in) {
                         return tabulate(shape,
                                         [&](const Index& i) { return in[0](i) * (in[0](i) > 0 ? 1 : in[1]({i[1]})); });
                       }});
    }
  }
  for (const Shape& shape : {Shape{0, 3}, {5, 2}, {3, 9, 4, 5}}) add_moments(table, shape);
}

}  // namespace tessera::test
