#pragma once

#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>
#include <tessera/core/kernel/walk.h>

namespace tessera::kernel {

template <class T>
using Total = std::conditional_t<std::is_integral_v<T>, int64_t, Wide<T>>;

/// Reduces one piece of the terms of one result. The pieces' totals are reduced again, which gives the threads
/// enough to do when there are few results, and makes rounding errors grow with the logarithm of the count.
template <class T, class Combine>
struct Reduce {
  Total<T>* totals;  ///< [pieces, results]
  const T* x;
  Walk<2> results;  ///< Offsets into `x` and `totals`.
  Walk<1> terms;
  int64_t piece;
  Total<T> identity;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const int64_t part = row / results.count;
    const Offsets<2> at = results.at(row % results.count);
    const int64_t first = part * piece;
    const int64_t count = terms.count - first < piece ? terms.count - first : piece;
    const T* base = x + at[0];
    const auto over = [&](const auto& offset) {
      return team.reduce(count, identity, Combine{}, [&](int64_t i) { return Total<T>(base[offset(first + i)]); });
    };
    const int64_t stride = terms.strides[0][0];
    const Total<T> total = terms.rank > 1 ? over([&](int64_t i) { return terms.at(i)[0]; })
                           : stride == 1  ? over([](int64_t i) { return i; })
                                          : over([&](int64_t i) { return i * stride; });
    if (team.leads()) totals[part * results.count + at[1]] = total;
  }
};

/// The sum of a matrix's rows, each times its factor if there are any.
template <class T>
struct SumRows {
  using A = Wide<T>;
  const T* rows;
  const A* factors;
  A* partials;  ///< [columns, parts]

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    Pack<A, width> sums{};
    const auto fetch = [&](int64_t row) { return load<width>(rows + row * sweep.columns + sweep.column); };
    sweep.template rows<8>(fetch, [&](int64_t row, const auto& in) {
      const A factor = factors != nullptr ? factors[row] : 1;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) sums[i] += factor * A(in[i]);
    });
    sweep.reduce(sums, Add{}, partials);
  }
};

template <class T>
struct FirstLargest {
  int64_t* indices;
  const T* x;
  int64_t width;

  struct Entry {
    Wide<T> value;
    int64_t index;  ///< -1 for none.
  };

  TESSERA_HOST_DEVICE static bool ahead(const Entry& a, const Entry& b) {
    const bool a_is_nan = is_nan(a.value);
    const bool b_is_nan = is_nan(b.value);
    if (a_is_nan != b_is_nan) return a_is_nan;
    return a_is_nan || a.value == b.value ? a.index < b.index : a.value > b.value;
  }

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t row) const {
    const auto better = [](Entry a, Entry b) { return b.index < 0 || (a.index >= 0 && ahead(a, b)) ? a : b; };
    const Entry best =
        team.reduce(width, Entry{{}, -1}, better, [&](int64_t i) { return Entry{x[row * width + i], i}; });
    if (team.leads()) indices[row] = best.index;
  }
};

}  // namespace tessera::kernel
