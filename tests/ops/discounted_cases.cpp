#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

/// The definition, term by term. `gamma` and `done` are read at the full index of a term.
Array discounted(const Array& x, const Array& gamma, const Array& done, int64_t axis, int64_t direction) {
  return tabulate(x.shape, [&](Index i) {
    double sum = 0;
    for (double weight = 1; 0 <= i[axis] && i[axis] < x.shape[axis]; i[axis] += direction) {
      sum += weight * x(i);
      if (done(i) != 0) break;
      weight *= gamma(i);
    }
    return sum;
  });
}

void add_side(Table& table, const std::string& name, int64_t direction, const auto& compute) {
  const Array never{{}, {0}};
  for (const Shape& shape : {Shape{0, 3}, {3, 0}, {1}, {5, 1}, {3, 67}, {2, 3, 19}}) {
    const int64_t last = std::ssize(shape) - 1;
    table.push_back({name,
                     {{shape}},
                     [=](const Tensors& in) { return compute(in[0], 0.9, {}); },
                     [=](const Arrays& in) { return discounted(in[0], {{}, {0.9}}, never, last, direction); }});
    table.push_back({name,
                     {{shape}, {{1}, 0.3, 0.7, Input::statistic}},
                     [=](const Tensors& in) { return compute(in[0], in[1], {}); },
                     [=](const Arrays& in) { return discounted(in[0], in[1], never, last, direction); }});
  }
  const Shape shape{4, 3, 21};
  for (int64_t axis = 0; axis < 3; ++axis) {
    Shape rows = shape;
    rows.erase(rows.begin() + axis);
    Shape kept = shape;
    kept[axis] = 1;
    for (const Shape& flags : {shape, Shape{3, 21}}) {
      table.push_back(
          {name,
           {{shape}, {rows, 0, 1}, {.shape = flags, .kind = Input::flag}},
           [=](const Tensors& in) { return compute(in[0], in[1], {.axis = axis, .done = in[2]}); },
           [=](const Arrays& in) { return discounted(in[0], {kept, in[1].values}, in[2], axis, direction); }});
    }
  }
}

}  // namespace

void add_discounted_cases(Table& table) {
  add_side(table, "discounted_cumsum_right", 1, [](const Tensor& x, const auto& gamma, const DiscountOptions& options) {
    return discounted_cumsum_right(x, gamma, options);
  });
  add_side(table, "discounted_cumsum_left", -1, [](const Tensor& x, const auto& gamma, const DiscountOptions& options) {
    return discounted_cumsum_left(x, gamma, options);
  });
  for (const int64_t axis : {0, 1}) {
    table.push_back({"cumsum",
                     {{{5, 70}}},
                     [=](const Tensors& in) { return cumsum(in[0], axis); },
                     [=](const Arrays& in) {
                       return tabulate(in[0].shape, [&](const Index& i) {
                         return total({i[axis] + 1}, [&](const Index& k) {
                           return axis == 0 ? in[0]({k[0], i[1]}) : in[0]({i[0], k[0]});
                         });
                       });
                     }});
  }
}

}  // namespace tessera::test
