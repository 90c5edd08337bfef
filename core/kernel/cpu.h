// The CPU side of launch.h: pieces of the work go to threads, and each piece is a loop that the compiler vectorises.
#pragma once

#include <algorithm>

#include <tessera/core/kernel/fault.h>
#include <tessera/core/kernel/geometry.h>
#include <tessera/core/kernel/math.h>
#include <tessera/core/kernel/pack.h>
#include <tessera/core/kernel/walk.h>
#include <tessera/core/threads.h>

#if defined(__x86_64__) && !defined(__clang__) && !defined(__SANITIZE_THREAD__)
/// Compiles a function, with all that it calls, both for AVX2 and for any x86-64. The loader picks one.
#define TESSERA_VECTORISED __attribute__((target_clones("arch=x86-64-v3", "default"), flatten))
#else
#define TESSERA_VECTORISED __attribute__((flatten))
#endif

namespace tessera::kernel::on_cpu {

/// Elements that are worth a thread.
constexpr int64_t grain = 16384;

template <class Body>
TESSERA_VECTORISED void run_piece(const Body& shared, int64_t begin, int64_t end) {
  const Body body = shared;  // a local copy cannot alias the data, so its fields stay in registers
  body(begin, end);
}

template <class Body>
void in_pieces(int64_t count, int64_t piece, const Body& body) {
  parallel_for(count, piece, [&](int64_t begin, int64_t end) { run_piece(body, begin, end); });
  throw_faults(Device::cpu());
}

/// Consecutive elements along the innermost axis of a walk.
template <int N>
struct Run {
  Offsets<N> first;
  Offsets<N> step;
  int64_t length;

  void each(const auto& visit) const {
    if (std::all_of(step.of, step.of + N, [](int64_t stride) { return stride == 1; })) {
#pragma omp simd
      for (int64_t i = 0; i < length; ++i) visit(shifted(i, std::make_index_sequence<N>()));
    } else {
      Offsets<N> at = first;
      for (int64_t i = 0; i < length; ++i) {
        visit(at);
        for (int operand = 0; operand < N; ++operand) at.of[operand] += step[operand];
      }
    }
  }

  template <class T>
  void map(T* result, const auto& value) const {
    each([&](Offsets<N> at) { result[at[0]] = value(at); });
  }

  template <size_t... Operand>
  Offsets<N> shifted(int64_t by, std::index_sequence<Operand...>) const {
    return {{(first[Operand] + by)...}};
  }
};

/// One thread, alone with its row.
struct Team {
  bool leads() const { return true; }
  void sync() const {}

  void each(int64_t count, const auto& visit) const {
#pragma omp simd
    for (int64_t i = 0; i < count; ++i) visit(i);
  }

  /// Keeps a running value per vector lane, which also shortens the chains that rounding errors grow along.
  template <class T>
  T reduce(int64_t count, T identity, const auto& combine, const auto& term) const {
    constexpr int width = 16;
    T total = identity;
    int64_t i = 0;
    if (count >= 2 * width) {
      T lanes[width];
      std::fill_n(lanes, width, identity);
      for (; i + width <= count; i += width) {
#pragma omp simd
        for (int lane = 0; lane < width; ++lane) lanes[lane] = combine(lanes[lane], static_cast<T>(term(i + lane)));
      }
      for (const T& lane : lanes) total = combine(total, lane);
    }
    for (; i < count; ++i) total = combine(total, static_cast<T>(term(i)));
    return total;
  }

  template <class T>
  T sum(int64_t count, const auto& term) const {
    return reduce(count, T{0}, Add{}, term);
  }
};

template <int Width>
struct Sweep {
  static constexpr int width = Width;
  int64_t column;
  int64_t columns;
  int64_t begin;
  int64_t end;
  int64_t part;
  int64_t parts;

  int64_t first_row() const { return begin; }
  /// A CPU finds such rows for itself.
  void prefetch(int64_t /*row*/, int /*steps*/, const auto*... /*matrices*/) const {}

  template <int Depth>
  void rows(const auto& fetch, const auto& use) const {
    for (int64_t row = begin; row < end; ++row) use(row, fetch(row));
  }

  template <class T>
  void reduce(const Pack<T, Width>& values, const auto& /*combine*/, T* partials) const {
    for (int i = 0; i < Width; ++i) partials[(column + i) * parts + part] = values[i];
  }
};

template <class Kernel>
void for_each_index(int64_t count, const Kernel& kernel) {
  in_pieces(count, grain / 4, [kernel](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) kernel(index);
  });
}

template <class Kernel, int N>
void for_each_element(const Walk<N>& walk, const Kernel& kernel) {
  in_pieces(walk.count, grain, [kernel, &walk](int64_t begin, int64_t end) {
    Run<N> run{};
    for (int operand = 0; operand < N; ++operand) run.step.of[operand] = walk.strides[operand][0];
    for (int64_t index = begin; index < end; index += run.length) {
      run.first = walk.locate(index);
      run.length = std::min(end - index, walk.sizes[0] - index % walk.sizes[0]);
      kernel(run);
    }
  });
}

template <class Kernel>
void for_each_row(Rows rows, const Kernel& kernel) {
  in_pieces(rows.count, grain / std::max<int64_t>(rows.width, 1), [kernel](int64_t begin, int64_t end) {
    for (int64_t row = begin; row < end; ++row) kernel(Team{}, row);
  });
}

template <int Width, class Kernel>
void sweep_columns(const Columns& cut, const Kernel& kernel) {
  in_pieces(cut.parts, grain / (cut.part_rows * cut.columns), [kernel, cut](int64_t first, int64_t last) {
    for (int64_t part = first; part < last; ++part) {
      const int64_t begin = part * cut.part_rows;
      const int64_t end = std::min(begin + cut.part_rows, cut.rows);
      for (int64_t column = 0; column < cut.columns; column += Width) {
        kernel(Sweep<Width>{column, cut.columns, begin, end, part, cut.parts});
      }
    }
  });
}

template <class Kernel>
void for_each_column(const Columns& cut, const Kernel& kernel) {
  cut.packed ? sweep_columns<pack_width>(cut, kernel) : sweep_columns<1>(cut, kernel);
}

}  // namespace tessera::kernel::on_cpu
