#pragma once

#include <tessera/core/random.h>

namespace tessera {

namespace kernel {
struct Mask;
}

/// Dropout that an operator applies as it goes. No mask is stored: each pass works it out from the draw.
struct DropoutMask {
  double probability = 0;  ///< Taken to the nearest multiple of 2^-16.
  RandomDraw draw;
  uint32_t number = 0;  ///< Masks of one draw are independent if their numbers differ.
};

/// Any number of masks for the price of one draw.
class DropoutMasks {
 public:
  /// Masks that drop nothing, as in evaluation.
  DropoutMasks() = default;
  explicit DropoutMasks(Device device) : draw_(take_draw(device)) {}

  DropoutMask next(double probability) { return {draw_.key.defined() ? probability : 0, draw_, ++count_}; }

 private:
  RandomDraw draw_;
  uint32_t count_ = 0;
};

/// For operators: `mask`, checked and laid over the rows of `x`, for `columns` columns of each.
kernel::Mask mask_over(std::string_view operation, const DropoutMask& mask, const Tensor& x, int64_t columns);

}  // namespace tessera
