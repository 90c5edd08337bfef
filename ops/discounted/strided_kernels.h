// The scan along an axis that is not the innermost. Neighbouring sequences then lie side by side, so a GPU thread can
// take one alone. Where there are too few for that, each is cut into chunks, which a first pass sums up.
#pragma once

#include <tessera/core/kernel/math.h>
#include <tessera/ops/discounted/kernels.h>

namespace tessera::kernel {

/// `scan` has contiguous tensors [rows / inner, length, inner]. An index is a chunk of a row.
template <class T, bool Summarise>
struct StridedScan {
  static constexpr int batch = 32;  ///< Terms whose loads are in flight together. A chunk has whole batches.

  Scan<T> scan;
  int64_t inner;
  int64_t chunk_length;
  Stretch* stretches;  ///< [all chunks but the last, rows]

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t row = index % scan.rows;
    const int64_t chunk = index / scan.rows;
    const int64_t begin = chunk * chunk_length;
    const int64_t step = scan.from_right ? -inner : inner;
    int64_t at = (row / inner * scan.length + (scan.from_right ? scan.length - 1 - begin : begin)) * inner + row % inner;
    const double gamma = scan.gamma_of(row);
    double carry = 0;
    for (int64_t earlier = 0; !Summarise && earlier < chunk; ++earlier) carry = stretches[earlier * scan.rows + row].apply(carry);

    double factor = 1;
    bool was_cut = false;
    const auto take = [&]<int Count>(std::integral_constant<int, Count>, bool starts) {
      T terms[Count];
      bool cuts[Count];
      for (int i = 0; i < Count; ++i) terms[i] = scan.x[at + i * step];
      for (int i = 0; i < Count; ++i) cuts[i] = (i == 0 && starts) || (scan.done != nullptr && scan.done[at + i * step]);
      for (int i = 0; i < Count; ++i) {
        const double term = Wide<T>(terms[i]);
        carry = cuts[i] ? term : term + gamma * carry;
        if (Summarise) factor *= gamma, was_cut |= cuts[i];
        if (!Summarise) scan.y[at + i * step] = T(Wide<T>(carry));
      }
      at += Count * step;
    };
    const int64_t end = Smaller{}(begin + chunk_length, scan.length);
    int64_t position = begin;
    for (; position + batch <= end; position += batch) take(std::integral_constant<int, batch>{}, position == 0);
    for (; position + 4 <= end; position += 4) take(std::integral_constant<int, 4>{}, position == 0);
    for (; position < end; ++position) take(std::integral_constant<int, 1>{}, position == 0);
    if (Summarise) stretches[index] = was_cut ? Stretch::ending_in(carry) : Stretch{factor, carry};
  }
};

}  // namespace tessera::kernel
