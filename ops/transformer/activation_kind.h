// Apart from the operator, since its kernels need it and nvcc cannot compile tensor.h with fmt 9.
#pragma once

namespace tessera {

enum class Activation {
  gelu,        ///< x * Phi(x), with the normal distribution itself and not its tanh form.
  quick_gelu,  ///< x * sigmoid(1.702 * x), as in CLIP.
  relu6        ///< x limited to [0, 6].
};

}  // namespace tessera
