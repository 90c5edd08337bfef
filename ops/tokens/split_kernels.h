// Each part of a joint product begins on a pack's boundary, so a thread, which keeps to its columns, serves one part.
#pragma once

#include <tessera/ops/tokens/mask_kernels.h>

namespace tessera::kernel {

template <class T>
struct Part {
  int64_t first;  ///< Its first column in the joint matrix.
  int64_t width;
  bool packed;  ///< Whether its own rows are whole, aligned packs.
  bool relu;
  Mask mask;
  T* y;
  const T* dy;
};

template <class T>
struct Parts {
  static constexpr int most = 5;
  Part<T> parts[most];
  int count;

  TESSERA_HOST_DEVICE const Part<T>& holding(int64_t column) const {
    int index = 0;
    while (index + 1 < count && parts[index + 1].first <= column) ++index;
    return parts[index];
  }
};

template <class T>
struct SplitProjections {
  using A = Wide<T>;
  Parts<T> parts;
  const T* x;
  const A* bias;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const Part<T> part = parts.holding(sweep.column);
    const int64_t column = sweep.column - part.first;
    const auto shift = load_optional<width>(bias, sweep.column);
    const A scale = part.mask.template scale<A>();
    const auto fetch = [&](int64_t row) { return load<width>(x + row * sweep.columns + sweep.column); };
    sweep.template rows<4>(fetch, [&](int64_t row, const auto& in) {
      const uint32_t kept = part.mask.kept(row, column);
      Pack<T, width> out;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A z = A(in[i]) + shift[i];
        out[i] = T(if_kept(kept, i, scale * choose(part.relu && z < 0, A(0), z)));
      }
      T* const to = part.y + row * part.width;
      if (part.packed) return save(to + column, out);
      for (int i = 0; i < width; ++i) {
        if (column + i < part.width) to[column + i] = out[i];
      }
    });
  }
};

template <class T>
struct JoinGradients {
  using A = Wide<T>;
  Parts<T> parts;
  T* dx;
  A* bias_sums;  ///< [columns, parts of the sweep]

  template <class Values>
  struct Fetched {
    Values y;  ///< Only under ReLU.
    Values dy;
  };

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const Part<T> part = parts.holding(sweep.column);
    const int64_t column = sweep.column - part.first;
    const A scale = part.mask.template scale<A>();
    const T* const y = part.relu ? part.y : nullptr;

    Pack<A, width> sum{};
    const auto join = [&](int64_t row, const auto& in) {
      const uint32_t kept = part.relu ? ~0U : part.mask.kept(row, column);  // under ReLU, y > 0 says that too
      Pack<T, width> out;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) {
        const A dz = if_kept(kept, i, choose(!part.relu || A(in.y[i]) > 0, scale * A(in.dy[i]), A(0)));
        sum[i] += dz;
        out[i] = T(dz);
      }
      save(dx + row * sweep.columns + sweep.column, out);
    };
    const auto fetch_packs = [&](int64_t row) {
      const int64_t at = row * part.width + column;
      return Fetched<Loaded<T, width>>{load_optional<width>(y, at), load<width>(part.dy + at)};
    };
    const auto fetch_ragged = [&](int64_t row) {
      Fetched<Pack<T, width>> in{};
      for (int i = 0; i < width; ++i) {
        if (column + i >= part.width) continue;
        in.y[i] = part.y[row * part.width + column + i];
        in.dy[i] = part.dy[row * part.width + column + i];
      }
      return in;
    };
    if (part.packed) {
      sweep.template rows<4>(fetch_packs, join);
    } else {
      sweep.template rows<1>(fetch_ragged, join);
    }
    sweep.reduce(sum, Add{}, bias_sums);
  }
};

}  // namespace tessera::kernel
