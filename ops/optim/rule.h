#pragma once

#include <cmath>
#include <cstdint>

#include <tessera/core/bfloat16.h>

namespace tessera {

/// How one parameter follows its gradient.
struct UpdateRule {
  enum class Kind { sgd, nesterov, adamw };

  Kind kind = Kind::sgd;
  double lr_scale = 1;
  double weight_decay = 0;
  double momentum = 0;  ///< AdamW's beta1.
  double beta2 = 0;
  double eps = 0;

  bool operator==(const UpdateRule&) const = default;
};

namespace kernel {

/// A rule, with the constants of one step worked out. A `Quick` one, for floats on a GPU, takes AdamW's root and
/// quotient within two units in the last place, in a tenth of the instructions.
template <class A, bool Quick = false>
class Stepper {
 public:
  /// `steps` counts the parameter's earlier steps. Only AdamW reads it.
  TESSERA_HOST_DEVICE Stepper(const UpdateRule& rule, double base_lr, const int64_t* steps)
      : kind_(rule.kind), lr_(A(base_lr * rule.lr_scale)), decay_(A(rule.weight_decay)), momentum_(A(rule.momentum)) {
    if (kind_ != UpdateRule::Kind::adamw) return;
    const auto step = static_cast<double>(*steps + 1);
    decay_ = A(1 - base_lr * rule.lr_scale * rule.weight_decay);
    lr_ = A(base_lr * rule.lr_scale / (1 - std::pow(rule.momentum, step)));
    momentum_ = A(1 - rule.momentum);
    second_share_ = A(1 - rule.beta2);
    second_correction_ = A(1 / std::sqrt(1 - std::pow(rule.beta2, step)));
    eps_ = A(rule.eps);
  }

  /// The new weight. Updates the momentum, or AdamW's two moments.
  TESSERA_HOST_DEVICE A operator()(A weight, A gradient, A& first, A& second) const {
    if (kind_ == UpdateRule::Kind::adamw) {
      first += momentum_ * (gradient - first);
      second += second_share_ * (gradient * gradient - second);
#ifdef __CUDA_ARCH__
      if constexpr (Quick) {
        float root;
        asm("sqrt.approx.f32 %0, %1;" : "=f"(root) : "f"(second));
        return weight * decay_ - __fdividef(lr_ * first, root * second_correction_ + eps_);
      }
#endif
      return weight * decay_ - lr_ * first / (std::sqrt(second) * second_correction_ + eps_);
    }
    gradient += decay_ * weight;
    first = momentum_ * first + gradient;
    return weight - lr_ * (kind_ == UpdateRule::Kind::nesterov ? gradient + momentum_ * first : first);
  }

  /// The same for element `at` of state arrays, which are null where the rule has none.
  TESSERA_HOST_DEVICE A operator()(A weight, A gradient, A* firsts, A* seconds, int64_t at) const {
    A first = firsts != nullptr ? firsts[at] : 0;
    A second = seconds != nullptr ? seconds[at] : 0;
    weight = (*this)(weight, gradient, first, second);
    if (firsts != nullptr) firsts[at] = first;
    if (seconds != nullptr) seconds[at] = second;
    return weight;
  }

 private:
  UpdateRule::Kind kind_;
  A lr_;
  A decay_;     // for AdamW, the share of the weight that stays
  A momentum_;  // for AdamW, the new gradient's share
  A second_share_ = 0;
  A second_correction_ = 0;
  A eps_ = 0;
};

}  // namespace kernel
}  // namespace tessera
