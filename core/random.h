#pragma once

#include <tessera/core/philox.h>
#include <tessera/core/tensor.h>

namespace tessera {

/// Restarts every device's generator at `key`. Each draw then takes the next `step`. The counter lives on the device,
/// so a replayed graph draws new numbers.
void seed_generators(RandomKey key);
inline void manual_seed(uint64_t seed) { seed_generators({.seed = seed}); }

/// The key of the next draw on `device`. Seeding with it later continues from here.
RandomKey generator_key(Device device);

/// Makes each draw the `part`th of equal pieces of a larger one, as a rank's share of the batch is. It is 0 at first.
void set_generator_part(int64_t part);

/// Uniform in [0, 1), and standard normal, from the device's generator.
Tensor rand(const Shape& shape, TensorOptions options = {});
Tensor randn(const Shape& shape, TensorOptions options = {});

/// One draw of a device's generator, for kernels that work out their own random numbers, and again for the gradient.
struct RandomDraw {
  Tensor key;        ///< A `RandomKey` on the device. A replayed graph writes a new one.
  int64_t part = 0;  ///< As `set_generator_part` gave it.
};

RandomDraw take_draw(Device device);

/// Overwrites the contiguous `tensor` with normal values of mean 0: those at `first` and onwards in `key`'s sequence.
void fill_normal(const Tensor& tensor, double deviation, RandomKey key, int64_t first = 0);

}  // namespace tessera
