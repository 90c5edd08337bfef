#pragma once

#include <tessera/core/autograd.h>
#include <tessera/ops/optim/update.h>

namespace tessera {

/// Whether `gradient` is nothing but the factors that the head left, so that `update_class_rows` can use it.
bool has_only_class_factors(const LeafGradient& gradient);

/// One float64, which is finite if such a gradient is.
Tensor class_gradient_check(const LeafGradient& gradient);

/// Multiplies such a gradient by `factor`, one value of its type, without multiplying it out.
void rescale_class_gradient(const LeafGradient& gradient, const Tensor& factor);

/// The dense gradient of class rows as such a gradient.
LeafGradient as_class_factors(const Tensor& dense);

/// Updates a shard's weight from such a gradient, a chunk at a time: the normalisation's Jacobian, the decay, the
/// moments and the new compute copy are one pass over the rows. `target.gradient` is not used.
void update_class_rows(const UpdateTarget& target, const LeafGradient& gradient, const StepControl& control);

/// Uninitialised room for the compute copy of an `arcface` weight.
Tensor empty_unit_rows(const Tensor& weight);

/// Writes the compute copy of an `arcface` weight, as `ClassShard` describes it, with the very bits that an update
/// leaves.
void write_unit_rows(const Tensor& copy, const Tensor& weight);

}  // namespace tessera
