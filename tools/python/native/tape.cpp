// The call lies between two operations that only pass gradients on. Leaves would copy theirs into buffers.
#include <tessera/core/autograd.h>
#include <tessera/core/borrow.h>

#include "tape.h"

namespace tessera::python {
namespace {

/// A place in the recorded operations, whose value nobody reads.
Tensor terminal() {
  static float value = 0;
  return borrow(&value, {});
}

}  // namespace

Tape::Tape(const std::vector<Tensor>& inputs, const std::vector<bool>& needs) {
  std::vector<Tensor> needed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (needs.at(i)) needed.push_back(inputs[i]);
  }
  record(needed, {terminal().set_requires_grad()}, {}, [gradients = gradients_, count = needed.size()](Backward& b) {
    for (size_t i = 0; i < count; ++i) gradients->push_back(b.grad(i));
  });
}

void Tape::finish(const std::vector<Tensor>& outputs) {
  root_ = terminal();
  record({root_}, outputs, {}, [gradients = gradients_](Backward& b) {
    const std::vector<Tensor> given = std::exchange(*gradients, {});
    for (size_t i = 0; i < given.size(); ++i) b.give(i, given[i]);
  });
}

std::vector<Tensor> Tape::backward(std::vector<Tensor> output_gradients) const {
  *gradients_ = std::move(output_gradients);
  root_.backward(terminal());
  return std::exchange(*gradients_, {});
}

}  // namespace tessera::python
