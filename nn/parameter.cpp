#include <tessera/core/allocator.h>
#include <tessera/core/autograd.h>
#include <tessera/nn/parameter.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/margin/update.h>

namespace tessera::nn {

struct Parameter::State {
  ParameterOptions options;
  ShardOrigin origin;
  Tensor master;
  Tensor copy;
  Tensor leaf;      // another handle on the copy or the master, which has the gradient
  Tensor gradient;  // undefined for a shard, whose gradient is mostly factored
  FlatPart flat_gradient;
  int64_t copied_version = -1;

  void make_leaf(bool trainable) {
    leaf = (copy.defined() && !options.sharded ? copy : master).detach().set_requires_grad(trainable);
    if (trainable) leaf_gradient(leaf) = {.dense = gradient, .fixed = true};
  }
};

namespace {

/// One allocation that is handed out in aligned parts. Each part counts its own changes in place.
class FlatBuffer {
 public:
  static int64_t padded(int64_t elements) { return (elements + 127) / 128 * 128; }

  FlatBuffer(int64_t elements, TensorOptions options)
      : options_(options),
        memory_(allocate(options.device, elements * size_of(options.dtype))),
        whole_(memory_, {elements}, {1}, options) {
    whole_.fill(0);
  }

  FlatPart next_part(const Tensor& model) const { return {whole_, used_, used_ + padded(model.numel())}; }

  Tensor take_like(const Tensor& model) {
    const std::shared_ptr<void> part(memory_, static_cast<char*>(memory_.get()) + used_ * size_of(options_.dtype));
    used_ += padded(model.numel());
    return {part, model.shape(), model.strides(), options_};
  }

 private:
  TensorOptions options_;
  std::shared_ptr<void> memory_;
  Tensor whole_;
  int64_t used_ = 0;
};

DType master_type(const ParameterOptions& options, DType compute) {
  return options.stored_in_bfloat16 ? DType::bfloat16 : wide(compute);
}

}  // namespace

Parameter::Parameter(const Tensor& initial, ParameterOptions options) : state_(std::make_shared<State>()) {
  require_floating("Parameter", initial);
  require(options.sharded || !options.stored_in_bfloat16, "Parameter: only a sharded one can be stored in bfloat16");
  const Tensor values = initial.detach().to(master_type(options, initial.dtype()));
  state_->options = options;
  state_->master = options.sharded ? values.contiguous() : values.clone();
  if (!options.sharded) {
    state_->gradient = empty_like(state_->master);
    state_->flat_gradient = {state_->gradient.as_strided({values.numel()}, {1}), 0, values.numel()};
  }
  state_->make_leaf(true);
}

Parameter::State& Parameter::state() const {
  require(defined(), "an undefined parameter was used");
  return *state_;
}

const ParameterOptions& Parameter::options() const { return state().options; }
const ShardOrigin& Parameter::origin() const { return state().origin; }
void Parameter::set_origin(ShardOrigin origin) const { state().origin = std::move(origin); }
const Tensor& Parameter::master() const { return state().master; }

Tensor Parameter::value() const {
  if (!defined()) return {};
  compute_copy();
  return state_->leaf;
}

Tensor Parameter::compute_copy() const {
  const State& own = state();
  if (own.copy.defined() && own.copied_version != own.master.version()) {
    own.options.copy == ComputeCopy::unit_rows ? write_unit_rows(own.copy, own.master) : store({own.copy}, own.master);
    mark_updated();
  }
  return own.copy;
}

void Parameter::mark_updated() const { state().copied_version = master().version(); }
void Parameter::zero_grad() const { state().leaf.zero_grad(); }
const FlatPart& Parameter::flat_gradient() const { return state().flat_gradient; }
bool Parameter::trainable() const { return state().leaf.requires_grad(); }

void Parameter::set_trainable(bool on) const {
  if (on != trainable()) state().make_leaf(on);
}

void place(std::span<const Parameter> parameters, TensorOptions compute) {
  require(is_floating(compute.dtype), "a module cannot compute in {}", compute.dtype);
  const TensorOptions full{wide(compute.dtype), compute.device};
  const auto has_copy = [&](const Parameter& parameter) {
    const ParameterOptions& options = parameter.options();
    const bool differs =
        options.copy == ComputeCopy::unit_rows || (options.copy == ComputeCopy::rounded && !options.stored_in_bfloat16);
    return compute.dtype == DType::bfloat16 && differs;
  };
  int64_t elements = 0;
  int64_t copied_elements = 0;
  for (const Parameter& parameter : parameters) {
    require(!parameter.options().stored_in_bfloat16 || compute.dtype != DType::float64,
            "a module whose rows are stored in bfloat16 cannot compute in float64");
    const int64_t size = parameter.options().sharded ? 0 : FlatBuffer::padded(parameter.master().numel());
    elements += size;
    copied_elements += has_copy(parameter) ? size : 0;
  }

  FlatBuffer masters(elements, full);
  FlatBuffer gradients(elements, full);
  FlatBuffer copies(copied_elements, compute);
  for (const Parameter& parameter : parameters) {
    Parameter::State& own = parameter.state();
    const bool trainable = parameter.trainable();
    own.leaf = own.copy = {};  // first, so that a large shard's copy is never held twice
    if (own.options.sharded) {
      own.master = own.master.to(full.device).to(master_type(own.options, compute.dtype));
      if (has_copy(parameter))
        own.copy = own.options.stored_in_bfloat16 ? empty_unit_rows(own.master) : empty_like(own.master, compute.dtype);
    } else {
      const Tensor values = std::exchange(own.master, masters.take_like(own.master));
      store({own.master}, values);
      own.flat_gradient = gradients.next_part(values);
      own.gradient = gradients.take_like(values);
      if (has_copy(parameter)) own.copy = copies.take_like(values);
    }
    own.copied_version = -1;
    own.make_leaf(trainable);
    parameter.compute_copy();
  }
}

}  // namespace tessera::nn
