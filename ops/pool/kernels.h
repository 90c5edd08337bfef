// Pooling sees a channels-last tensor as a matrix [pixels, channels], and takes a pack of channels at a time. Both
// directions gather: an input pixel's gradient is collected from the windows that cover it, so nothing is atomic.
#pragma once

#include <tessera/core/kernel/divisor.h>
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
  Divisor stride;
  int padding;

  TESSERA_HOST_DEVICE Span inputs_of(int output) const {
    const int start = output * static_cast<int>(stride.value()) - padding;
    return {Larger{}(start, 0), Smaller{}(start + window, inputs)};
  }

  TESSERA_HOST_DEVICE Span outputs_of(int input) const {
    const auto after = [&](int place) { return static_cast<int>(stride.divide(place).quotient) + 1; };
    const int padded = input + padding;
    return {padded < window ? 0 : after(padded - window), Smaller{}(after(padded), outputs)};
  }
};

struct Pixel {
  int64_t image;
  int line;
  int column;
};

/// From the rows of the matrix to their pixels.
struct PixelOrder {
  Divisor area;
  Divisor width;

  PixelOrder(int64_t height, int64_t columns) : area(height * columns), width(columns) {}

  TESSERA_HOST_DEVICE Pixel pixel_of(int64_t row) const {
    const int64_t image = row <= UINT32_MAX ? area.divide(static_cast<uint32_t>(row)).quotient : row / area.value();
    const auto [line, column] = width.divide(static_cast<uint32_t>(row - image * area.value()));
    return {image, static_cast<int>(line), static_cast<int>(column)};
  }

  TESSERA_HOST_DEVICE int64_t row_of(Pixel pixel) const {
    return pixel.image * area.value() + (pixel.line * width.value() + pixel.column);
  }
};

struct PoolWindows {
  /// Up to this size along both sides, a byte tells a window's pixels apart.
  static constexpr int small_window = 16;

  PoolAxis down;
  PoolAxis across;
  PixelOrder inputs{down.inputs, across.inputs};
  PixelOrder outputs{down.outputs, across.outputs};

  /// Calls `visit(input row, its pixel)` on the window of the output row `row`, in row-major order.
  TESSERA_HOST_DEVICE void each_input(int64_t row, const auto& visit) const {
    const Pixel output = outputs.pixel_of(row);
    each_pixel(output.image, down.inputs_of(output.line), across.inputs_of(output.column),
               [&](Pixel input) { visit(inputs.row_of(input), input); });
  }

  /// Calls `visit(output row, the input's pixel)` on each window that covers the input row `row`.
  TESSERA_HOST_DEVICE void each_output(int64_t row, const auto& visit) const {
    const Pixel input = inputs.pixel_of(row);
    each_pixel(input.image, down.outputs_of(input.line), across.outputs_of(input.column),
               [&](Pixel output) { visit(outputs.row_of(output), input); });
  }

  /// What tells an input from the others of any window.
  template <class Mark>
  TESSERA_HOST_DEVICE int mark_of(Pixel input) const {
    if (sizeof(Mark) > 1) return input.line * across.inputs + input.column;
    return (input.line & (small_window - 1)) * small_window + (input.column & (small_window - 1));
  }

  TESSERA_HOST_DEVICE int64_t area() const { return int64_t{down.window} * across.window; }

  TESSERA_HOST_DEVICE static void each_pixel(int64_t image, PoolAxis::Span lines, PoolAxis::Span columns,
                                             const auto& visit) {
    for (int line = lines.begin; line < lines.end; ++line) {
      for (int column = columns.begin; column < columns.end; ++column) visit(Pixel{image, line, column});
    }
  }
};

/// Saves `values / divisor`, rounded to `T`.
template <class T, class A, int Width>
TESSERA_HOST_DEVICE void save_share(T* to, const Pack<A, Width>& values, A divisor) {
  Pack<T, Width> rounded;
  TESSERA_EACH_LANE
  for (int i = 0; i < Width; ++i) rounded[i] = T(values[i] / divisor);
  save(to, rounded);
}

template <class T, bool Maximum, class Mark>
struct Pool {
  using A = Wide<T>;
  PoolWindows windows;
  const T* x;
  T* y;
  Mark* winners;  ///< Optional: the mark of each maximum, laid out like `y`.

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto at = [&](int64_t row) { return row * sweep.columns + sweep.column; };
    sweep.template rows<1>(at, [&](int64_t row, int64_t own) {
      Pack<A, width> result{};
      Pack<int32_t, width> winner{};
      bool first = true;
      windows.each_input(row, [&](int64_t input, Pixel pixel) {
        const int mark = windows.mark_of<Mark>(pixel);
        const auto values = load<width>(x + at(input));
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) {
          const A value = A(values[i]);
          const bool wins = first | (value > result[i]) | is_nan(value);
          winner[i] = choose(wins, mark, winner[i]);
          result[i] = Maximum ? choose(wins, value, result[i]) : result[i] + value;
        }
        first = false;
      });
      save_share(y + own, result, Maximum ? A(1) : A(windows.area()));
      Pack<Mark, width> marks;
      TESSERA_EACH_LANE
      for (int i = 0; i < width; ++i) marks[i] = static_cast<Mark>(winner[i]);
      if (Maximum && winners != nullptr) save(winners + own, marks);
    });
  }
};

template <class T, bool Maximum, class Mark>
struct PoolGradient {
  using A = Wide<T>;
  PoolWindows windows;
  const T* dy;
  T* dx;
  const Mark* winners;

  template <class Sweep>
  TESSERA_HOST_DEVICE void operator()(const Sweep& sweep) const {
    constexpr int width = Sweep::width;
    const auto at = [&](int64_t row) { return row * sweep.columns + sweep.column; };
    sweep.template rows<1>(at, [&](int64_t row, int64_t own) {
      Pack<A, width> total{};
      windows.each_output(row, [&](int64_t output, Pixel pixel) {
        const int mark = windows.mark_of<Mark>(pixel);
        const auto values = load<width>(dy + at(output));
        const auto winner = load_optional<width>(winners, at(output));
        TESSERA_EACH_LANE
        for (int i = 0; i < width; ++i) total[i] += choose(!Maximum || winner[i] == mark, A(values[i]), A(0));
      });
      save_share(dx + own, total, Maximum ? A(1) : A(windows.area()));
    });
  }
};

}  // namespace tessera::kernel
