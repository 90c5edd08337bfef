#include <algorithm>
#include <numeric>

#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

using Values = std::vector<double>;

double sum_of(const Values& terms) { return std::accumulate(terms.begin(), terms.end(), 0.); }

void add_reduction(Table& table, const std::string& name, Tensor (*compute)(const Tensor&, const Axes&, bool),
                   double (*expected)(const Values&)) {
  const std::pair<Shape, Axes> shapes[] = {{{}, {}},         {{0, 3}, {1}},    {{3, 1, 7}, {1}}, {{5, 7, 3}, {0, 2}},
                                           {{131, 13}, {0}}, {{3, 2053}, {1}}, {{13, 131}, {1}}, {{20'011}, {0}},
                                           {{3, 0}, {1}}};
  for (const auto& [input, reduced] : shapes) {
    if (input == Shape{3, 0} && name != "sum") continue;
    const auto reference = [=, shape = input, axes = reduced](const Arrays& in) {
      Shape kept = shape;
      Shape along(shape.size(), 1);
      for (const int64_t axis : axes) std::swap(kept[axis], along[axis]);
      return tabulate(kept, [&](const Index& base) {
        Values terms;
        each_index(along, [&](Index i) {
          for (size_t axis = 0; axis < i.size(); ++axis) i[axis] += base[axis];
          terms.push_back(in[0](i));
        });
        return expected(terms);
      });
    };
    table.push_back({name,
                     {{input}},
                     [=, axes = reduced](const Tensors& in) { return compute(in[0], axes, true); },
                     reference,
                     name != "mean"});
  }
}

/// The position of the element of `rank` in a column of a matrix.
int64_t ranked(const Array& matrix, int64_t column, int64_t rank) {
  Index order(matrix.shape[0]);
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](int64_t a, int64_t b) { return matrix({a, column}) > matrix({b, column}); });
  return order[rank];
}

}  // namespace

void add_reduction_cases(Table& table) {
  add_reduction(table, "sum", sum, sum_of);
  add_reduction(table, "mean", mean, [](const Values& terms) { return sum_of(terms) / terms.size(); });
  add_reduction(table, "max", max, [](const Values& terms) { return *std::max_element(terms.begin(), terms.end()); });
  add_reduction(table, "min", min, [](const Values& terms) { return *std::min_element(terms.begin(), terms.end()); });
  table.push_back({"sum",
                   {{{5, 7}}},
                   [](const Tensors& in) { return sum(in[0] > 0); },
                   [](const Arrays& in) {
                     return Array{{}, {total(in[0].shape, [&](const Index& i) { return in[0](i) > 0 ? 1 : 0; })}};
                   }});

  for (const Shape& shape : {Shape{3, 0}, {3, 1}, {67, 5}, {2053, 2}}) {
    const auto positions = [shape](const Arrays& in) {
      return tabulate({3, shape[1]}, [&](const Index& i) { return ranked(in[0], i[1], i[0]); });
    };
    const auto values = [shape](const Arrays& in) {
      return tabulate({3, shape[1]}, [&](const Index& i) { return in[0]({ranked(in[0], i[1], i[0]), i[1]}); });
    };
    const auto first = [shape](const Arrays& in) {
      return tabulate({shape[1]}, [&](const Index& i) { return ranked(in[0], i[0], 0); });
    };
    table.push_back({"topk", {{shape}}, [](const Tensors& in) { return topk(in[0], 3, 0).indices; }, positions, true});
    table.push_back({"topk", {{shape}}, [](const Tensors& in) { return topk(in[0], 3, 0).values; }, values, true});
    table.push_back({"argmax", {{shape}}, [](const Tensors& in) { return argmax(in[0], 0); }, first, true});
  }
}

}  // namespace tessera::test
