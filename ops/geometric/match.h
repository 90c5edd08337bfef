// The arithmetic that every form of geometric attention shares.
#pragma once

#include <tessera/core/dtype.h>
#include <tessera/core/kernel/math.h>

namespace tessera::kernel {

/// σ(z) and σ(-z), each to full relative precision.
template <class A>
struct Match {
  A hit;
  A miss;

  TESSERA_HOST_DEVICE explicit Match(A logit) {
    const A odds = exponential(-std::abs(logit));
    const A likely = reciprocal(1 + odds);
    hit = logit > 0 ? likely : odds * likely;
    miss = logit > 0 ? odds * likely : likely;
  }

  /// A float near 1 has lost most digits of a small `hit`, and the product of thousands would show it.
  TESSERA_HOST_DEVICE double exact_miss() const {
    const double smaller = hit < miss ? hit : miss;
    return hit < miss ? 1 - smaller : smaller;
  }
};

/// Whether the chance that no key has matched yet has underflowed, which leaves every farther key the weight 0.
template <class A>
TESSERA_HOST_DEVICE bool is_spent(double unmatched) {
  return unmatched < std::numeric_limits<A>::min();
}

/// What turns a row's weights, of the given total, into the result.
template <class A>
struct Normalizer {
  A inverse = 1;
  bool divides = false;  ///< By the total itself, so that the result sums to 1 whatever the logits.

  TESSERA_HOST_DEVICE Normalizer(A total, bool normalize) {
    if (!normalize) return;
    divides = !(total < A(1e-12));
    inverse = divides ? 1 / total : A(1e12);
  }
};

}  // namespace tessera::kernel
