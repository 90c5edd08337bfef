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

/// Walks the sequence by position, which counts in the order of the scan. Unless it `Writes`, it only finds the carry.
template <class T, bool FromRight, bool Writes>
class Walker {
 public:
  Walker(const Scan<T>& scan, double carry) : scan_(scan), carry_(carry) {}

  /// What the positions walked so far do to a carry, if this walker began with none.
  Stretch summary(int64_t steps) const {
    return cut_ ? Stretch::ending_in(carry_) : Stretch{std::pow(gamma_, static_cast<double>(steps)), carry_};
  }

  void walk(int64_t begin, int64_t end) {
    for (int64_t row = begin / scan_.length; begin < end; ++row) {
      if (begin == row * scan_.length) cut();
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
  /// The lowest index in memory of `count` positions.
  int64_t index_of(int64_t position, int count) const {
    return FromRight ? scan_.count() - position - count : position;
  }

  void cut() {
    carry_ = 0;
    cut_ = true;
  }

  void one_by_one(int64_t begin, int64_t end) {
    for (int64_t position = begin; position < end; ++position) {
      const int64_t at = index_of(position, 1);
      if (scan_.done != nullptr && scan_.done[at]) cut();
      carry_ = static_cast<A>(scan_.x[at]) + gamma_ * carry_;
      if (Writes) scan_.y[at] = static_cast<T>(static_cast<A>(carry_));
    }
  }

  void by_vectors(int64_t begin, int64_t end) {
    Vector powers{};
    double across = 1;
    for (int step = 0; step < width; ++step) powers[lane_of(step)] = static_cast<A>(across *= gamma_);

    for (int64_t position = begin; position < end; position += width) {
      const int64_t at = index_of(position, width);
      if (any_done(at)) {
        one_by_one(position, position + width);
        continue;
      }
      Vector sums{};
      convert(reinterpret_cast<A*>(&sums), scan_.x + at);
      add_earlier<1>(sums, powers, std::make_integer_sequence<int, width>());
      const double handed_on = sums[lane_of(width - 1)] + across * carry_;
      if (Writes) {
        sums += powers * static_cast<A>(carry_);
        convert(scan_.y + at, reinterpret_cast<const A*>(&sums));
      }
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
  bool cut_ = false;
};

/// What the piece [begin, end) hands on to the next. Only the row that they share matters.
template <class T, bool FromRight>
Stretch summarise(const Scan<T>& scan, int64_t begin, int64_t end) {
  const int64_t row_begin = end - end % scan.length;
  if (row_begin == end) return Stretch::ending_in(0);
  Walker<T, FromRight, false> walker(scan, 0);
  walker.walk(std::max(begin, row_begin), end);
  return walker.summary(end - begin);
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
    Walker<T, FromRight, true>(scan, carries[begin / piece_length]).walk(begin, end);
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
