// Both devices scan all rows as one flat sequence, in which the start of a row cuts the carry just as `done` does.
// So the work divides evenly and stays aligned, whatever the shape.
#pragma once

#include <tessera/core/device.h>
#include <tessera/core/dtype.h>

namespace tessera::kernel {

/// Contiguous rows. On a GPU, `y`, `x` and `done` are aligned to 16 bytes.
template <class T>
struct Scan {
  T* y;
  const T* x;
  const bool* done;      ///< May be null.
  const double* gammas;  ///< If null, every row takes `gamma`.
  bool gamma_per_row;
  double gamma;
  int64_t rows;
  int64_t length;
  bool from_right;

  TESSERA_HOST_DEVICE int64_t count() const { return rows * length; }
  TESSERA_HOST_DEVICE double gamma_of(int64_t row) const {
    return gammas == nullptr ? gamma : gammas[gamma_per_row ? row : 0];
  }
};

/// What a stretch of the sequence does to the carry that enters it: it hands on `value + factor * carry`. The default
/// is the empty stretch. Stretches have even lengths, which leaves a negative factor free to mean that the carry is
/// cut.
struct Stretch {
  double factor = 1;
  double value = 0;

  TESSERA_HOST_DEVICE static Stretch ending_in(double value) { return {-1, value}; }
  TESSERA_HOST_DEVICE bool cuts() const { return factor < 0; }
  TESSERA_HOST_DEVICE double apply(double carry) const { return cuts() ? value : value + factor * carry; }

  TESSERA_HOST_DEVICE Stretch then(const Stretch& later) const {
    return {cuts() || later.cuts() ? -1 : factor * later.factor, later.apply(value)};
  }
};

template <class T>
void scan_on_cpu(const Scan<T>& scan);

/// How many 8-byte words of scratch memory `scan_on_cuda` needs. They may hold anything.
template <class T>
int64_t scan_scratch_words(const Scan<T>& scan);

template <class T>
void scan_on_cuda(Device device, const Scan<T>& scan, int64_t* scratch);

}  // namespace tessera::kernel
