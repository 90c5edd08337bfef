// Pooling sees a channels-last tensor as a matrix [pixels, channels], and takes a pack of channels at a time. Both
// directions gather: an input pixel's gradient is collected from the windows that cover it, so nothing is atomic.
#pragma once

#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel {

/// How the windows lie along the height or the width.
struct PoolAxis {
  struct Span {
    int begin;
    int end;
  };

  int inputs;
  int outputs;
  int window;
  int stride;
  int padding;

  TESSERA_HOST_DEVICE Span inputs_of(int output) const {
    const int start = output * stride - padding;
    return {Larger{}(start, 0), Smaller{}(start + window, inputs)};
  }

  TESSERA_HOST_DEVICE Span outputs_of(int input) const {
    const int padded = input + padding;
    return {padded < window ? 0 : (padded - window) / stride + 1, Smaller{}(padded / stride + 1, outputs)};
  }
};

/// A row of the matrix, as its image and its position in that image.
struct Pixel {
  int64_t image;
  int position;

  TESSERA_HOST_DEVICE Pixel(int64_t row, int area)
      : image(row <= UINT32_MAX ? uint32_t(row) / uint32_t(area) : row / area),
        position(static_cast<int>(row - image * area)) {}
};

struct PoolWindows {
  PoolAxis down;
  PoolAxis across;

  /// Calls `visit(input row, its position)` on the window of the output row `row`, in row-major order.
  TESSERA_HOST_DEVICE void each_input(int64_t row, const auto& visit) const {
    const Pixel output(row, down.outputs * across.outputs);
    const auto lines = down.inputs_of(output.position / across.outputs);
    const auto columns = across.inputs_of(output.position % across.outputs);
    for (int line = lines.begin; line < lines.end; ++line) {
      for (int column = columns.begin; column < columns.end; ++column) {
        const int position = line * across.inputs + column;
        visit(output.image * down.inputs * across.inputs + position, position);
      }
    }
  }

  /// Calls `visit(output row, the input's position)` on each window that covers the input row `row`.
  TESSERA_HOST_DEVICE void each_output(int64_t row, const auto& visit) const {
    const Pixel input(row, down.inputs * across.inputs);
    const auto lines = down.outputs_of(input.position / across.inputs);
    const auto columns = across.outputs_of(input.position % across.inputs);
    for (int line = lines.begin; line < lines.end; ++line) {
      for (int column = columns.begin; column < columns.end; ++column) {
        visit((input.image * down.outputs + line) * across.outputs + column, input.position);
      }
    }
  }

  TESSERA_HOST_DEVICE int64_t area() const { return int64_t{down.window} * across.window; }
};

/// Saves `values / divisor`, rounded to `T`.
template <class T, class A, int Width>
TESSERA_HOST_DEVICE void save_share(T* to, const Pack<A, Width>& values, A divisor) {
  Pack<T, Width> rounded;
  TESSERA_EACH_LANE
  for (int i = 0; i < Width; ++i) rounded[i] = T(values[i] / divisor);
  save(to, rounded);
}

template <class T, bool Maximum>
struct Pool {
  using A = Wide<T>;
  PoolWindows windows;
  const T* x;
  T* y;
  int32_t* winners;  ///< Optional: the position of each maximum, laid out like `y`.

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto at = [&](int64_t row) { return row * sweep.columns + sweep.column; };
    sweep.template rows<1>(at, [&](int64_t row, int64_t own) {
      Pack<A, width> result{};
      Pack<int32_t, width> winner{};
      bool first = true;
      windows.each_input(row, [&](int64_t input, int position) {
        const auto values = load<width>(x + at(input));
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) {
          const A value = A(values[i]);
          const bool wins = first | (value > result[i]) | is_nan(value);
          winner[i] = choose(wins, position, winner[i]);
          result[i] = Maximum ? choose(wins, value, result[i]) : result[i] + value;
        }
        first = false;
      });
      save_share(y + own, result, Maximum ? A(1) : A(windows.area()));
      if (Maximum && winners != nullptr) save(winners + own, winner);
    });
  }
};

template <class T, bool Maximum>
struct PoolGradient {
  using A = Wide<T>;
  PoolWindows windows;
  const T* dy;
  T* dx;
  const int32_t* winners;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto at = [&](int64_t row) { return row * sweep.columns + sweep.column; };
    sweep.template rows<1>(at, [&](int64_t row, int64_t own) {
      Pack<A, width> total{};
      windows.each_output(row, [&](int64_t output, int position) {
        const auto values = load<width>(dy + at(output));
        const auto winner = load_optional<width>(winners, at(output));
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) total[i] += choose(!Maximum || winner[i] == position, A(values[i]), A(0));
      });
      save_share(dx + own, total, Maximum ? A(1) : A(windows.area()));
    });
  }
};

}  // namespace tessera::kernel
