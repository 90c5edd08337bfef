#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include <tessera/core/copy.h>
#include <tessera/core/tensor.h>

namespace tessera {

/// Whether this thread records operations for `backward`.
bool grad_enabled();

/// Turns recording off on this thread, for a scope.
class NoGrad {
 public:
  NoGrad();
  ~NoGrad();
  NoGrad(const NoGrad&) = delete;
  NoGrad& operator=(const NoGrad&) = delete;

 private:
  bool was_enabled_;
};

/// A gradient that is held as the factors of a product, since the product is large. An optimiser that knows the kind
/// uses the factors directly; for everyone else they are multiplied out.
class FactoredGradient {
 public:
  virtual ~FactoredGradient() = default;
  virtual void materialize(const Destination& destination) const = 0;
};

namespace autograd {
struct Node;
class Pass;
}  // namespace autograd

/// What an operator's gradient closure works with. Indices follow the lists given to `record`.
class Backward {
 public:
  /// The gradient of an output, in its type; zeros if the output was not used. Never write to it.
  const Tensor& grad(size_t output) const { return gradients_.at(output); }
  const Tensor& saved(size_t index) const;
  bool needs(size_t input) const;

  /// Where an input's gradient goes: a dense tensor of its shape, or nothing if none is needed. Its type is the
  /// input's, except that a bfloat16 parameter's is float32. Write to it before asking for another.
  Destination destination(size_t input);
  /// Hands over a finished gradient, without a copy where that is possible.
  void give(size_t input, const Tensor& gradient);
  void give(size_t input, std::shared_ptr<const FactoredGradient> gradient);

  /// Whether other operations of this pass add to the gradient of an input that is no leaf.
  bool has_other_terms(size_t input) const;
  /// As `give`. But if it is the first of such terms it stays factored, for the operation with the next to take along.
  void postpone(size_t input, std::shared_ptr<const FactoredGradient> gradient);
  /// That term, or null if it is no `Kind`. Ask before `destination`, which would multiply it out.
  template <class Kind>
  std::shared_ptr<const Kind> take_postponed(size_t input) {
    if (!needs(input) || dynamic_cast<const Kind*>(postponed(input).get()) == nullptr) return nullptr;
    return std::static_pointer_cast<const Kind>(std::exchange(postponed(input), nullptr));
  }

  /// Has `write` fill an input's destination, if one is needed. On a GPU it runs on a second stream, beside the rest of
  /// the pass, which suits a weight's gradient: nothing waits for it. `write` must own the tensors that it reads.
  void beside(size_t input, std::function<void(const Destination&)> write);
  /// The same for one kernel that serves `count` different inputs, from `first` on.
  void beside(size_t first, size_t count, std::function<void(const std::vector<Destination>&)> write);

  /// The gradient closure of the operation that made an input, if it is a `Closure` and no other operation will still
  /// add to that input's gradient. Whoever completes the gradient may then do some of that closure's work on the way.
  template <class Closure>
  Closure* producer(size_t input) const {
    std::function<void(Backward&)>* closure = producer_closure(input);
    return closure != nullptr ? closure->target<Closure>() : nullptr;
  }
  const Tensor& saved_by_producer(size_t input, size_t index) const;

 private:
  std::function<void(Backward&)>* producer_closure(size_t input) const;
  std::shared_ptr<const FactoredGradient>& postponed(size_t input);

  friend class autograd::Pass;
  Backward(autograd::Pass& pass, const autograd::Node& node, std::vector<Tensor> gradients)
      : pass_(pass), node_(node), gradients_(std::move(gradients)) {}

  autograd::Pass& pass_;
  const autograd::Node& node_;
  std::vector<Tensor> gradients_;
};

/// Whether `record` would record an operation on these inputs.
bool any_requires_grad(const std::vector<Tensor>& inputs);

/// Notes that `outputs`, which are new handles, were computed from `inputs`. `gradient` runs during `backward`, under
/// `NoGrad`. The tensors that it reads go in `saved`, so that changing them meanwhile is an error. Inputs and saved
/// tensors may be undefined.
void record(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
            std::function<void(Backward&)> gradient);

/// What a leaf has accumulated: the sum of `dense`, if `written`, and of `factors`.
struct LeafGradient {
  Tensor dense;
  bool written = false;
  bool fixed = false;  ///< `dense` is the owner's buffer, which `zero_grad` keeps for the next pass to overwrite.
  std::vector<std::shared_ptr<const FactoredGradient>> factors;
  std::function<void()> hook;  ///< Called during `backward`, after the leaf's last use.
};

LeafGradient& leaf_gradient(const Tensor& leaf);

}  // namespace tessera
