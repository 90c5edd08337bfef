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

  struct Batch {
    T terms[batch];
    uint8_t cuts[batch];  // as they are stored, since a comparison would wait for its load
  };

  TESSERA_HOST_DEVICE Batch fetch(int64_t at, int64_t step, int64_t left) const {
    const auto count = static_cast<int>(Smaller{}(left, int64_t{batch}));
    const auto* const done = reinterpret_cast<const uint8_t*>(scan.done);
    Batch found;
    for (int i = 0; i < batch; ++i) found.terms[i] = i < count ? scan.x[at + i * step] : T{};
    for (int i = 0; i < batch; ++i) found.cuts[i] = i < count && done != nullptr ? done[at + i * step] : 0;
    return found;
  }

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    const int64_t row = index % scan.rows;
    const int64_t chunk = index / scan.rows;
    const int64_t begin = chunk * chunk_length;
    const int64_t step = scan.from_right ? -inner : inner;
    int64_t at =
        (row / inner * scan.length + (scan.from_right ? scan.length - 1 - begin : begin)) * inner + row % inner;
    const double gamma = scan.gamma_of(row);
    double carry = 0;
    for (int64_t earlier = 0; !Summarise && earlier < chunk; ++earlier)
      carry = stretches[earlier * scan.rows + row].apply(carry);

    double factor = 1;
    bool was_cut = false;
    const int64_t length = Smaller{}(scan.length - begin, chunk_length);
    Batch next = fetch(at, step, length);
    if (begin == 0) next.cuts[0] = 1;
    for (int64_t left = length; left > 0; left -= batch, at += batch * step) {
      const Batch own = next;
      const auto count = static_cast<int>(Smaller{}(left, int64_t{batch}));
      next = fetch(at + batch * step, step, left - batch);  // on its way while these are scanned
      for (int i = 0; i < batch; ++i) {
        const double term = Wide<T>(own.terms[i]);
        carry = own.cuts[i] != 0 ? term : term + gamma * carry;
        if (Summarise) factor *= gamma, was_cut |= own.cuts[i] != 0;
        if (!Summarise && i < count) scan.y[at + i * step] = T(Wide<T>(carry));
      }
    }
    if (Summarise) stretches[index] = was_cut ? Stretch::ending_in(carry) : Stretch{factor, carry};
  }
};

}  // namespace tessera::kernel
