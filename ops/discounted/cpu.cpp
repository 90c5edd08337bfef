// A vector of terms is scanned in its register, by shifts of 1, 2 and 4 lanes. Only the carry from vector to vector is
// serial, and it is a double. Threads take pieces of a fixed size: first each sums up the row that runs on into the
// next piece, if there is one, then the carries are chained, and then each piece is scanned from its own.
#include <cmath>
#include <cstring>
#include <vector>

#include <tessera/core/kernel/cpu.h>
#include <tessera/ops/discounted/kernels.h>

namespace tessera::kernel {
namespace {

constexpr int64_t piece_length = 4 * on_cpu::grain;

using Floats = float __attribute__((vector_size(32)));
using Doubles = double __attribute__((vector_size(32)));

/// The lowest index in memory of `count` positions. Positions count in the order of the scan.
template <bool FromRight>
int64_t index_of(const auto& scan, int64_t position, int count = 1) {
  return FromRight ? scan.count() - position - count : position;
}

/// The index a page further on, to be prefetched: the processor's own prefetching stops at the end of each page.
template <bool FromRight, class T>
int64_t page_ahead(const Scan<T>& scan, int64_t position) {
  constexpr int64_t page = 4096 / sizeof(T);
  return index_of<FromRight>(scan, std::min(position + page, scan.count() - 1));
}

/// Writes the sums of consecutive positions, from the carry that enters the first.
template <class T, bool FromRight>
class Walker {
 public:
  Walker(const Scan<T>& scan, double carry) : scan_(scan), carry_(carry) {}

  void walk(int64_t begin, int64_t end) {
    for (int64_t row = begin / scan_.length; begin < end; ++row) {
      if (begin == row * scan_.length) carry_ = 0;
      const int64_t row_end = std::min(end, (row + 1) * scan_.length);
      gamma_ = scan_.gamma_of(FromRight ? scan_.rows - 1 - row : row);
      const int64_t vectors_end = row_end - (row_end - begin) % width;
      if (begin < vectors_end) by_vectors(begin, vectors_end);
      one_by_one(vectors_end, row_end);
      begin = row_end;
    }
  }

 private:
  using A = Wide<T>;
  using Vector = std::conditional_t<std::is_same_v<A, float>, Floats, Doubles>;
  static constexpr int width = sizeof(Vector) / sizeof(A);

  static constexpr int lane_of(int step) { return FromRight ? width - 1 - step : step; }

  void one_by_one(int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position) {
      const int64_t at = index_of<FromRight>(scan_, position);
      if (scan_.done != nullptr && scan_.done[at]) carry_ = 0;
      carry_ = static_cast<A>(scan_.x[at]) + gamma_ * carry_;
      scan_.y[at] = static_cast<T>(static_cast<A>(carry_));
    }
  }

  void by_vectors(int64_t begin, int64_t end) {
    Vector powers{};
    double across = 1;
    for (int step = 0; step < width; ++step) powers[lane_of(step)] = static_cast<A>(across *= gamma_);

    for (int64_t position = begin; position < end; position += width) {
      const int64_t at = index_of<FromRight>(scan_, position, width);
      __builtin_prefetch(scan_.x + page_ahead<FromRight>(scan_, position));
      __builtin_prefetch(scan_.y + page_ahead<FromRight>(scan_, position));
      if (any_done(at)) {
        one_by_one(position, position + width);
        continue;
      }
      Vector sums{};
      convert(reinterpret_cast<A*>(&sums), scan_.x + at);
      add_earlier<1>(sums, powers, std::make_integer_sequence<int, width>());
      const double handed_on = sums[lane_of(width - 1)] + across * carry_;
      sums += powers * static_cast<A>(carry_);
      convert(scan_.y + at, reinterpret_cast<const A*>(&sums));
      carry_ = handed_on;
    }
  }

  bool any_done(int64_t at) const {
    uint64_t flags = 0;
    if (scan_.done != nullptr) std::memcpy(&flags, scan_.done + at, width);
    return flags != 0;
  }

  template <class To, class From>
  static void convert(To* to, const From* from) {
    if constexpr (std::is_same_v<To, From>) {
      std::memcpy(to, from, width * sizeof(To));
    } else {
      TESSERA_EACH_LANE
      for (int lane = 0; lane < width; ++lane) to[lane] = static_cast<To>(from[lane]);
    }
  }

  /// Adds to each lane the one `Distance` steps earlier, discounted, and goes on with twice the distance.
  template <int Distance, int... Lane>
  static void add_earlier(Vector& sums, const Vector& powers, std::integer_sequence<int, Lane...> lanes) {
    const Vector earlier = __builtin_shufflevector(
        sums, Vector{}, (lane_of(Lane) < Distance ? width + Lane : lane_of(lane_of(Lane) - Distance))...);
    sums += powers[lane_of(Distance - 1)] * earlier;
    if constexpr (2 * Distance < width) add_earlier<2 * Distance>(sums, powers, lanes);
  }

  Scan<T> scan_;
  double carry_;
  double gamma_ = 0;
};

/// The last sum of positions that no cut divides. Each lane gathers every 32nd term, so no lane waits for another.
template <class T, bool FromRight>
double last_sum(const Scan<T>& scan, int64_t begin, int64_t end, double gamma) {
  constexpr int width = 32;
  const double across = std::pow(gamma, width);
  double lanes[width] = {};
  for (; begin + width <= end; begin += width) {
    for (int line = 0; line < width; line += 64 / sizeof(T)) {
      __builtin_prefetch(scan.x + page_ahead<FromRight>(scan, begin + line));
    }
    const T* const terms = scan.x + index_of<FromRight>(scan, begin, width);
    TESSERA_EACH_LANE
    for (int lane = 0; lane < width; ++lane) lanes[lane] = static_cast<Wide<T>>(terms[lane]) + across * lanes[lane];
  }
  double sum = 0;
  for (int step = 0; step < width; ++step) sum = lanes[FromRight ? width - 1 - step : step] + gamma * sum;
  for (; begin < end; ++begin) sum = static_cast<Wide<T>>(scan.x[index_of<FromRight>(scan, begin)]) + gamma * sum;
  return sum;
}

/// What the piece [begin, end) hands on to the next. Only what follows its last cut matters.
template <class T, bool FromRight>
Stretch summarise(const Scan<T>& scan, int64_t begin, int64_t end) {
  int64_t cut = end - end % scan.length;
  if (cut == end) return Stretch::ending_in(0);
  for (int64_t position = end - 1; scan.done != nullptr && position >= std::max(begin, cut); --position) {
    if (scan.done[index_of<FromRight>(scan, position)]) cut = position;
  }
  const double gamma = scan.gamma_of(index_of<FromRight>(scan, end) / scan.length);
  const double sum = last_sum<T, FromRight>(scan, std::max(begin, cut), end, gamma);
  return cut >= begin ? Stretch::ending_in(sum) : Stretch{std::pow(gamma, end - begin), sum};
}

template <class T, bool FromRight>
void scan_in_pieces(const Scan<T>& scan) {
  const int64_t pieces = divide_up(scan.count(), piece_length);
  std::vector<Stretch> stretches(pieces - 1);
  on_cpu::in_pieces((pieces - 1) * piece_length, piece_length, [&](int64_t begin, int64_t end) {
    stretches[begin / piece_length] = summarise<T, FromRight>(scan, begin, end);
  });
  std::vector<double> carries{0};
  for (const Stretch& stretch : stretches) carries.push_back(stretch.apply(carries.back()));
  on_cpu::in_pieces(scan.count(), piece_length, [&](int64_t begin, int64_t end) {
    Walker<T, FromRight>(scan, carries[begin / piece_length]).walk(begin, end);
  });
}

}  // namespace

template <class T>
void scan_on_cpu(const Scan<T>& scan) {
  scan.from_right ? scan_in_pieces<T, true>(scan) : scan_in_pieces<T, false>(scan);
}

template void scan_on_cpu(const Scan<float>&);
template void scan_on_cpu(const Scan<double>&);
template void scan_on_cpu(const Scan<bfloat16>&);

}  // namespace tessera::kernel
