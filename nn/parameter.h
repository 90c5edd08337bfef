#pragma once

#include <memory>
#include <span>

#include <tessera/core/tensor.h>
#include <tessera/distributed/group.h>

namespace tessera::nn {

/// What a parameter's operator reads when the model computes in bfloat16.
enum class ComputeCopy {
  none,      ///< The master itself, as for normalisation gains and slopes.
  rounded,   ///< The master, rounded.
  unit_rows  ///< The master's rows, normalised and then rounded, as for class centres.
};

struct ParameterOptions {
  ComputeCopy copy = ComputeCopy::rounded;
  /// This rank holds its own rows of a larger matrix. Such a parameter is never broadcast, all-reduced or clipped with
  /// the rest, lies outside the flat buffers, and may have a factored gradient.
  bool sharded = false;
  /// For class rows: the master and its optimiser state are bfloat16, and a compute copy holds only their lengths.
  bool stored_in_bfloat16 = false;
};

/// How this rank's rows of a sharded parameter belong to the whole.
struct ShardOrigin {
  Group group;  ///< Its ranks block a step together.
  int64_t first_row = 0;
  uint64_t seed = 0;  ///< With the row, it keys the rounding of bfloat16 storage.
};

/// The elements [begin, end) of a flat buffer.
struct FlatPart {
  Tensor buffer;
  int64_t begin = 0;
  int64_t end = 0;
};

/// A handle on a learned tensor: its master values, the compute copy that operators read, and its gradient.
/// Masters and gradients are float32, or float64 in a float64 model, unless they are `stored_in_bfloat16`.
class Parameter {
 public:
  Parameter() = default;
  explicit Parameter(const Tensor& initial, ParameterOptions options = {});

  bool defined() const { return state_ != nullptr; }
  const ParameterOptions& options() const;
  /// At first this process alone.
  const ShardOrigin& origin() const;
  void set_origin(ShardOrigin origin) const;

  /// The values, outside autograd. They may be changed in place, and the compute copy follows when it is next asked
  /// for. A graph that is replayed does not ask.
  const Tensor& master() const;
  /// The leaf to give to operators: the compute copy, or the master if there is none or the parameter is sharded.
  /// An undefined parameter gives an undefined tensor.
  Tensor value() const;
  /// The compute copy, up to date; undefined if there is none.
  Tensor compute_copy() const;
  /// Says that the master was changed together with the compute copy.
  void mark_updated() const;

  Tensor grad() const { return value().grad(); }
  void zero_grad() const;
  /// Where the gradient of a parameter that is not sharded lies, with the padding after it.
  const FlatPart& flat_gradient() const;

  /// A frozen parameter gets no gradient, so optimisers leave it alone.
  bool trainable() const;
  void set_trainable(bool on) const;

  friend bool operator==(const Parameter&, const Parameter&) = default;

 private:
  friend void place(std::span<const Parameter> parameters, TensorOptions compute);
  struct State;
  State& state() const;

  std::shared_ptr<State> state_;
};

/// Moves `parameters` to a device, to compute in a type, and drops their gradients. Those that are not sharded get
/// their masters, compute copies and gradients side by side, in order, in three flat buffers.
void place(std::span<const Parameter> parameters, TensorOptions compute);

}  // namespace tessera::nn
