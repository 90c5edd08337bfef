#pragma once

#include <tessera/core/tensor.h>

namespace tessera {

/// One draw of a device's generator, for kernels that work out their own random numbers, and again for the gradient.
struct RandomDraw {
  Tensor key;        ///< A `RandomKey` on the device. A replayed graph writes a new one.
  int64_t part = 0;  ///< As `set_generator_part` gave it.
};

RandomDraw take_draw(Device device);

}  // namespace tessera
