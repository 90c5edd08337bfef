#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

Array plain_matmul(Array a, Array b, const Shape& result) {
  if (a.shape.size() == 1) a.shape.insert(a.shape.begin(), 1);
  if (b.shape.size() == 1) b.shape.push_back(1);
  Shape shape = broadcast_shapes("test", {a.shape.begin(), a.shape.end() - 2}, {b.shape.begin(), b.shape.end() - 2});
  shape.insert(shape.end(), {a.shape.rbegin()[1], b.shape.back()});
  const Array product = tabulate(shape, [&](const Index& i) {
    Index left = i;
    Index right = i;
    return total({a.shape.back()}, [&](const Index& k) {
      left.back() = right.rbegin()[1] = k[0];
      return a(left) * b(right);
    });
  });
  return {result, product.values};
}

Array plain_conv(const Array& x, const Array& w, const ConvOptions& o) {
  Shape shape{x.shape[0], w.shape[0]};
  for (const int side : {0, 1}) {
    const int64_t reach = o.dilation[side] * (w.shape[2 + side] - 1) + 1;
    shape.push_back((x.shape[2 + side] + 2 * o.padding[side] - reach) / o.stride[side] + 1);
  }
  Index at(4);
  Index tap(4);
  return tabulate(shape, [&](const Index& i) {
    return total({w.shape[1], w.shape[2], w.shape[3]}, [&](const Index& k) {
      const auto position = [&](int side) {
        return i[2 + side] * o.stride[side] - o.padding[side] + k[1 + side] * o.dilation[side];
      };
      at = {i[0], i[1] / (w.shape[0] / o.groups) * w.shape[1] + k[0], position(0), position(1)};
      tap = {i[1], k[0], k[1], k[2]};
      return at[2] < 0 || at[2] >= x.shape[2] || at[3] < 0 || at[3] >= x.shape[3] ? 0 : x(at) * w(tap);
    });
  });
}

}  // namespace

void add_product_cases(Table& table) {
  const std::vector<Shape> products[] = {{{7}, {7}, {}},
                                         {{1, 1}, {1, 1}, {1, 1}},
                                         {{0, 3}, {3, 5}, {0, 5}},
                                         {{3, 0}, {0, 5}, {3, 5}},
                                         {{2, 3, 7}, {7}, {2, 3}},
                                         {{7}, {2, 7, 3}, {2, 3}},
                                         {{67, 13}, {13, 131}, {67, 131}},
                                         {{3, 1031}, {1031, 2}, {3, 2}},
                                         {{5, 7}, {3, 7, 2}, {3, 5, 2}},
                                         {{3, 16, 32}, {3, 32, 8}, {3, 16, 8}},
                                         {{2, 1, 5, 7}, {3, 7, 11}, {2, 3, 5, 11}},
                                         {{66'000, 1, 2}, {66'000, 2, 1}, {66'000, 1, 1}}};
  for (const auto& shapes : products) {
    table.push_back({"matmul",
                     {{shapes[0]}, {shapes[1]}},
                     [](const Tensors& in) { return matmul(in[0], in[1]); },
                     [=](const Arrays& in) { return plain_matmul(in[0], in[1], shapes[2]); }});
  }
  for (const int64_t n : {0, 1, 13}) {
    table.push_back({"linear",
                     {{{n, 2, 7}}, {{5, 7}}, {{5}}},
                     [](const Tensors& in) { return linear(in[0], in[1], in[2]); },
                     [n](const Arrays& in) {
                       return tabulate({n, 2, 5}, [&](const Index& i) {
                         return in[2](i) + total({7}, [&](const Index& k) {
                                  return in[0]({i[0], i[1], k[0]}) * in[1]({i[2], k[0]});
                                });
                       });
                     }});
  }

  table.push_back({"linear",
                   {{{70, 16}}, {{24, 16}}, {{24}}},
                   [](const Tensors& in) { return linear(in[0], in[1], in[2]); },
                   [](const Arrays& in) {
                     return tabulate({70, 24}, [&](const Index& i) {
                       return in[2](i) +
                              total({16}, [&](const Index& k) { return in[0]({i[0], k[0]}) * in[1]({i[1], k[0]}); });
                     });
                   }});

  const std::tuple<Shape, Shape, ConvOptions> convolutions[] = {
      {{0, 2, 5, 5}, {3, 2, 3, 3}, {}},
      {{1, 1, 1, 1}, {1, 1, 1, 1}, {}},
      {{3, 1, 37, 31}, {2, 1, 3, 3}, {.padding = {1, 1}}},
      {{2, 3, 7, 11}, {5, 3, 3, 2}, {.stride = {2, 1}, .padding = {1, 2}, .dilation = {1, 2}}},
      {{3, 16, 7, 7}, {8, 16, 3, 3}, {.stride = {2, 2}, .padding = {1, 1}}},
      {{2, 8, 6, 6}, {16, 8, 1, 1}, {.stride = {2, 2}}},
      {{3, 8, 7, 9}, {72, 8, 3, 3}, {.padding = {1, 1}}},
      {{2, 72, 5, 3}, {8, 72, 1, 1}, {}},
      {{2, 11, 2, 3}, {7, 11, 5, 5}, {.padding = {2, 2}}},
      {{19, 16, 5, 6}, {16, 1, 3, 3}, {.stride = {2, 2}, .padding = {1, 1}, .groups = 16}},
      {{2, 11, 3, 4}, {11, 1, 3, 4}, {.groups = 11}},
      {{2, 3, 5, 5}, {6, 1, 3, 3}, {.padding = {1, 1}, .groups = 3}},
      {{3, 8, 6, 7}, {12, 2, 2, 3}, {.stride = {1, 2}, .padding = {2, 1}, .dilation = {2, 1}, .groups = 4}}};
  for (const auto& [images, filters, chosen] : convolutions) {
    table.push_back({"conv2d",
                     {{images}, {filters}},
                     [options = chosen](const Tensors& in) { return conv2d(in[0], in[1], options); },
                     [options = chosen](const Arrays& in) { return plain_conv(in[0], in[1], options); }});
  }
}

}  // namespace tessera::test
