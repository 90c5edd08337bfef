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

}  // namespace

void add_encoding_cases(Table& table) {
  add_encoding(table, 0, 3, 2, 4);
  add_encoding(table, 2, 0, 2, 4);
  add_encoding(table, 1, 1, 1, 1);
  add_encoding(table, 3, 7, 5, 13);
  add_encoding(table, 2, 19, 8, 16);
}

}  // namespace tessera::test
