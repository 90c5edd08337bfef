#include <tessera/ops/ops.h>

#include "ops/table.h"

namespace tessera::test {
namespace {

/// An operator whose result, of `shape`, takes element `source(index)` of its input.
void add_view(Table& table, const std::string& name, const Shape& input, const Shape& shape,
              const std::function<Tensor(const Tensor&)>& compute, const std::function<Index(const Index&)>& source) {
  table.push_back({name,
                   {{input}},
                   [=](const Tensors& in) { return compute(in[0]); },
                   [=](const Arrays& in) { return tabulate(shape, [&](const Index& i) { return in[0](source(i)); }); },
                   true});
}

}  // namespace

void add_shape_cases(Table& table) {
  for (const int64_t n : {0, 1, 13}) {
    add_view(
        table, "reshape", {n, 6}, {n, 2, 3}, [](const Tensor& x) { return reshape(x, {-1, 2, 3}); },
        [](const Index& i) { return Index{i[0], 3 * i[1] + i[2]}; });
    add_view(
        table, "reshape", {n, 2, 3}, {n, 1, 6}, [](const Tensor& x) { return unsqueeze(flatten(x, 1), -2); },
        [](const Index& i) { return Index{i[0], i[2] / 3, i[2] % 3}; });
    add_view(
        table, "permute", {n, 2, 3}, {3, n, 2}, [](const Tensor& x) { return permute(x, {-1, 0, 1}); },
        [](const Index& i) { return Index{i[1], i[2], i[0]}; });
    add_view(
        table, "permute", {n, 1, 3}, {3, n}, [](const Tensor& x) { return transpose(squeeze(x, 1)); },
        [](const Index& i) { return Index{i[1], 0, i[0]}; });
    add_view(
        table, "expand", {3, 1}, {n, 3, 5}, [n](const Tensor& x) { return expand(x, {n, 3, 5}); },
        [](const Index& i) { return i; });
    add_view(
        table, "slice", {n, 11}, {n, 3}, [](const Tensor& x) { return slice(x, 1, 2, -2, 3); },
        [](const Index& i) { return Index{i[0], 2 + 3 * i[1]}; });
    add_view(
        table, "slice", {n, 5}, {n, 0}, [](const Tensor& x) { return slice(x, -1, 7, 99); },
        [](const Index& i) { return i; });

    table.push_back({"concatenate",
                     {{{3, n, 2}}, {{3, 5, 2}}},
                     [](const Tensors& in) { return concatenate(in, -2); },
                     [n](const Arrays& in) {
                       return tabulate({3, n + 5, 2}, [&](const Index& i) {
                         return i[1] < n ? in[0](i) : in[1]({i[0], i[1] - n, i[2]});
                       });
                     },
                     true});
    table.push_back({"gather",
                     {{{3, 5, 2}}, {{3, n, 2}, 0, 5, Input::integer}},
                     [](const Tensors& in) { return gather(in[0], 1, in[1]); },
                     [](const Arrays& in) {
                       return tabulate(in[1].shape, [&](const Index& i) {
                         return in[0]({i[0], static_cast<int64_t>(in[1](i)), i[2]});
                       });
                     },
                     true});
    table.push_back({"gather",
                     {{{5, 7}}, {{n}, 0, 5, Input::integer}},
                     [](const Tensors& in) { return index_select(in[0], 0, in[1]); },
                     [n](const Arrays& in) {
                       return tabulate(
                           {n, 7}, [&](const Index& i) { return in[0]({static_cast<int64_t>(in[1]({i[0]})), i[1]}); });
                     },
                     true});
  }
}

}  // namespace tessera::test
