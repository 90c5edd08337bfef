#include <algorithm>
#include <atomic>
#include <deque>
#include <map>
#include <unordered_map>
#include <unordered_set>

#include <tessera/core/autograd.h>
#include <tessera/core/external_allocator.h>
#include <tessera/core/saved_tensors.h>
#include <tessera/core/stream.h>

namespace tessera {
namespace autograd {

using Variables = std::vector<std::shared_ptr<Variable>>;
using SideWriter = std::function<void(const std::vector<Destination>&)>;

/// A tensor as autograd knows it: everything but its elements.
struct Variable {
  Shape shape;
  Strides strides;
  TensorOptions options;
  std::shared_ptr<Node> producer;  // null for a leaf
  size_t output = 0;
  LeafGradient gradient;

  Tensor allocate_gradient() const { return empty_strided(shape, dense_strides_like(shape, strides), options); }
};

struct Node {
  struct Saved {
    Tensor tensor;
    int64_t version;
  };

  int64_t sequence = 0;  // later than that of every node it depends on
  Variables inputs;      // null where no gradient is needed
  std::vector<Variable> outputs;
  std::vector<Saved> saved;
  Unpack unpack;  // if a hook took charge of `saved`
  std::function<void(Backward&)> closure;

  void save(const std::vector<Tensor>& tensors) {
    // Detached, or a saved output would own its own node.
    for (const Tensor& tensor : tensors)
      saved.push_back(tensor.defined() ? Saved{tensor.detach(), tensor.version()} : Saved{});
  }

  void unpack_saved() {
    if (unpack) save(std::exchange(unpack, nullptr)());
  }

  Node() = default;
  Node(const Node&) = delete;
  Node& operator=(const Node&) = delete;

  /// Unlinks in a loop, since a long chain that was never differentiated would overflow the stack.
  ~Node() {
    Variables doomed = std::move(inputs);
    while (!doomed.empty()) {
      const std::shared_ptr<Variable> last = std::move(doomed.back());
      doomed.pop_back();
      if (last.use_count() != 1 || last->producer.use_count() != 1) continue;
      for (auto& input : last->producer->inputs) doomed.push_back(std::move(input));
    }
  }
};

namespace {

Variable describe(const Tensor& tensor) { return {tensor.shape(), tensor.strides(), tensor.options()}; }

Destination leaf_destination(Variable& leaf) {
  LeafGradient& gradient = leaf.gradient;
  if (!gradient.dense.defined()) gradient.dense = leaf.allocate_gradient();
  return {gradient.dense, std::exchange(gradient.written, true)};
}

}  // namespace

/// One run of `backward`. It visits the nodes latest first, so a node's output gradients are complete at its turn.
class Pass {
 public:
  void run(const std::shared_ptr<Variable>& root, const Tensor& gradient) {
    const NoGrad no_grad;
    count_uses(root);
    give(*root, gradient);
    note_use(root);
    while (!pending_.empty()) {
      Pending next = std::move(pending_.extract(std::prev(pending_.end())).mapped());
      await_side_work([&](const Variable& variable) { return variable.producer == next.node; });
      visit(*next.node, std::move(next.gradients));
    }
    await_side_work([](const Variable&) { return true; });
  }

  Destination destination(Variable& variable) {
    await_side_work([&](const Variable& other) { return &other == &variable; });
    return claim(variable);
  }

  void beside(const Variables& variables, SideWriter write) {
    const auto first = std::ranges::find_if(variables, [](const auto& variable) { return variable != nullptr; });
    if (first == variables.end()) return;
    if (side_work_.size() == most_side_work) finish_side_work();
    std::vector<Destination> targets;
    for (const auto& variable : variables) targets.push_back(variable ? claim(*variable) : Destination{});
    const Device device = (*first)->options.device;
    if (!device.is_cuda() || AllocatorGuard::active()) return write(targets);

    const Stream& side = side_stream(device);
    side.wait(current_stream(device).record());
    const StreamGuard guard(side);
    write(targets);
    SideWork& work = side_work_.emplace_back(SideWork{{}, side.record(), std::move(write)});
    for (const auto& variable : variables) {
      if (!variable) continue;
      work.variables.push_back(variable);
      if (!variable->producer) ++uses_[variable.get()];  // its hook must wait
    }
  }

  void give(Variable& variable, const Tensor& gradient) {
    require(gradient.shape() == variable.shape, "backward: got a gradient of shape {} for a tensor of shape {}",
            gradient.shape(), variable.shape);
    const bool fits = gradient.dtype() == variable.options.dtype && gradient.device() == variable.options.device;
    if (variable.producer && fits && !has_terms(variable)) {
      slot(variable) = gradient;
    } else {
      store(destination(variable), gradient);
    }
  }

  bool is_last_use(const Variable& variable) const { return uses_.at(&variable) == 1; }
  bool has_terms(const Variable& variable) { return slot(variable).defined() || postponed(variable) != nullptr; }
  std::shared_ptr<const FactoredGradient>& postponed(const Variable& variable) { return postponed_[&variable]; }

 private:
  struct Pending {
    std::shared_ptr<Node> node;
    std::vector<Tensor> gradients;
  };

  /// Gradients that the side stream may still be writing.
  struct SideWork {
    Variables variables;
    Event done;
    SideWriter inputs;  // kept alive
  };
  /// Each holds on to its inputs' memory.
  static constexpr size_t most_side_work = 4;

  void finish_side_work() {
    const SideWork oldest = std::move(side_work_.front());
    side_work_.pop_front();
    current_stream(oldest.variables.front()->options.device).wait(oldest.done);
    for (const auto& variable : oldest.variables) {
      if (!variable->producer) note_use(variable);
    }
  }

  void await_side_work(const auto& matters) {
    const auto is_awaited = [&](const SideWork& work) {
      return std::ranges::any_of(work.variables, [&](const auto& variable) { return matters(*variable); });
    };
    while (std::ranges::any_of(side_work_, is_awaited)) finish_side_work();
  }

  Destination claim(Variable& variable) {
    if (!variable.producer) return leaf_destination(variable);
    multiply_out(variable);
    Tensor& sum = slot(variable);
    if (!sum.defined()) return {sum = variable.allocate_gradient(), false};
    if (!sum.is_sole_owner() || !sum.is_dense()) {  // it was handed over, and others still read it
      const Tensor shared = std::exchange(sum, variable.allocate_gradient());
      store({sum}, shared);
    }
    return {sum, true};
  }

  void multiply_out(Variable& variable) {
    if (const auto entry = postponed_.extract(&variable); entry && entry.mapped())
      entry.mapped()->materialize(claim(variable));
  }

  Tensor& slot(const Variable& variable) {
    Pending& entry = pending_[variable.producer->sequence];
    if (!entry.node) entry = {variable.producer, std::vector<Tensor>(variable.producer->outputs.size())};
    return entry.gradients[variable.output];
  }

  /// Also checks every node, so that a pass that cannot finish changes no gradient.
  void count_uses(const std::shared_ptr<Variable>& root) {
    std::unordered_set<const Node*> seen;
    for (std::vector<const Variable*> stack{root.get()}; !stack.empty();) {
      const Variable* variable = stack.back();
      stack.pop_back();
      ++uses_[variable];
      if (!variable->producer) continue;
      if (const Node& node = *variable->producer; seen.insert(&node).second) {
        check(node);
        for (const auto& input : node.inputs) {
          if (input) stack.push_back(input.get());
        }
      }
    }
  }

  static void check(const Node& node) {
    require(node.closure != nullptr, "backward: these operations were already differentiated, which freed them");
    for (const auto& [tensor, version] : node.saved) {
      require(!tensor.defined() || tensor.version() == version,
              "backward: {} was changed in place after an operator had saved it for its gradient", tensor);
    }
  }

  void note_use(const std::shared_ptr<Variable>& variable) {
    const bool was_last = --uses_[variable.get()] == 0;
    if (variable->producer) {
      if (was_last) multiply_out(*variable);
      slot(*variable);  // it is visited even if it got nothing, so that the leaves behind it finish
    } else if (was_last && variable->gradient.hook) {
      variable->gradient.hook();
    }
  }

  void visit(Node& node, std::vector<Tensor> gradients) {
    for (size_t i = 0; i < gradients.size(); ++i) {
      if (!gradients[i].defined()) (gradients[i] = node.outputs[i].allocate_gradient()).fill(0);
    }
    node.unpack_saved();
    Backward context(*this, node, std::move(gradients));
    std::exchange(node.closure, nullptr)(context);
    node.saved.clear();
    for (const auto& input : std::exchange(node.inputs, {})) {
      if (input) note_use(input);
    }
  }

  std::map<int64_t, Pending> pending_;
  std::deque<SideWork> side_work_;
  std::unordered_map<const Variable*, int64_t> uses_;  // that are still to come
  std::unordered_map<const Variable*, std::shared_ptr<const FactoredGradient>> postponed_;
};

}  // namespace autograd

namespace {

thread_local bool recording = true;
thread_local autograd::Pack packing;

}  // namespace

autograd::SavedTensorHook::SavedTensorHook(Pack pack)
    : outer_(std::exchange(packing, std::move(pack))), was_recording_(std::exchange(recording, true)) {}

autograd::SavedTensorHook::~SavedTensorHook() {
  packing = std::move(outer_);
  recording = was_recording_;
}

bool autograd::SavedTensorHook::active() { return packing != nullptr; }

bool grad_enabled() { return recording; }
NoGrad::NoGrad() : was_enabled_(std::exchange(recording, false)) {}
NoGrad::~NoGrad() { recording = was_enabled_; }

const Tensor& Backward::saved(size_t index) const { return node_.saved.at(index).tensor; }
bool Backward::needs(size_t input) const { return node_.inputs.at(input) != nullptr; }

Destination Backward::destination(size_t input) {
  return needs(input) ? pass_.destination(*node_.inputs[input]) : Destination{};
}

void Backward::give(size_t input, const Tensor& gradient) {
  if (needs(input)) pass_.give(*node_.inputs[input], gradient);
}

void Backward::give(size_t input, std::shared_ptr<const FactoredGradient> gradient) {
  if (!needs(input)) return;
  if (node_.inputs[input]->producer) return gradient->materialize(destination(input));
  node_.inputs[input]->gradient.factors.push_back(std::move(gradient));
}

bool Backward::has_other_terms(size_t input) const {
  const autograd::Variable* variable = node_.inputs.at(input).get();
  return variable != nullptr && variable->producer && (!pass_.is_last_use(*variable) || pass_.has_terms(*variable));
}

void Backward::postpone(size_t input, std::shared_ptr<const FactoredGradient> gradient) {
  if (!has_other_terms(input) || pass_.has_terms(*node_.inputs[input])) return give(input, std::move(gradient));
  postponed(input) = std::move(gradient);
}

std::shared_ptr<const FactoredGradient>& Backward::postponed(size_t input) {
  return pass_.postponed(*node_.inputs.at(input));
}

std::function<void(Backward&)>* Backward::producer_closure(size_t input) const {
  const autograd::Variable* variable = node_.inputs.at(input).get();
  const bool completes = variable != nullptr && variable->producer && pass_.is_last_use(*variable);
  return completes ? &variable->producer->closure : nullptr;
}

const Tensor& Backward::saved_by_producer(size_t input, size_t index) const {
  require(producer_closure(input) != nullptr, "saved_by_producer: input {} has no `producer`", input);
  autograd::Node& node = *node_.inputs[input]->producer;
  node.unpack_saved();
  return node.saved.at(index).tensor;
}

void Backward::beside(size_t input, std::function<void(const Destination&)> write) {
  beside(input, 1, [write = std::move(write)](const std::vector<Destination>& only) { write(only.front()); });
}

void Backward::beside(size_t first, size_t count, autograd::SideWriter write) {
  autograd::Variables variables;
  for (size_t input = first; input < first + count; ++input) variables.push_back(node_.inputs.at(input));
  pass_.beside(variables, std::move(write));
}

bool any_requires_grad(const std::vector<Tensor>& inputs) {
  return recording && std::any_of(inputs.begin(), inputs.end(), [](const Tensor& x) { return x.requires_grad(); });
}

void record(const std::vector<Tensor>& outputs, const std::vector<Tensor>& inputs, const std::vector<Tensor>& saved,
            std::function<void(Backward&)> gradient) {
  if (!any_requires_grad(inputs)) return;
  static std::atomic<int64_t> last_sequence = 0;
  const auto node = std::make_shared<autograd::Node>();
  node->sequence = ++last_sequence;
  node->closure = std::move(gradient);
  for (const Tensor& input : inputs) node->inputs.push_back(input.defined() ? input.variable() : nullptr);
  if (packing) {
    node->unpack = packing(saved);
  } else {
    node->save(saved);
  }
  for (const Tensor& output : outputs) {
    output.variable() = std::make_shared<autograd::Variable>(autograd::describe(output));
    output.variable()->output = node->outputs.size();
    output.variable()->producer = node;
    node->outputs.push_back(autograd::describe(output));
  }
}

LeafGradient& leaf_gradient(const Tensor& leaf) {
  require(leaf.requires_grad() && !leaf.variable()->producer,
          "{} is not a leaf that requires a gradient, so it keeps none", leaf);
  return leaf.variable()->gradient;
}

bool Tensor::requires_grad() const { return defined() && variable() != nullptr; }

Tensor Tensor::set_requires_grad(bool on) const {
  require(!on || is_floating(dtype()), "set_requires_grad: needs a floating type, but got {}", *this);
  require(!requires_grad() || !variable()->producer,
          "set_requires_grad: {} is the result of recorded operations; detach it first", *this);
  if (on != requires_grad())
    variable() = on ? std::make_shared<autograd::Variable>(autograd::describe(*this)) : nullptr;
  return *this;
}

Tensor Tensor::grad() const {
  if (!requires_grad()) return {};
  LeafGradient& gradient = leaf_gradient(*this);
  const NoGrad no_grad;
  for (const auto& factor : std::exchange(gradient.factors, {})) {
    factor->materialize(autograd::leaf_destination(*variable()));
  }
  return gradient.written ? gradient.dense : Tensor{};
}

void Tensor::zero_grad() const {
  if (!requires_grad()) return;
  LeafGradient& gradient = leaf_gradient(*this);
  gradient.written = false;
  gradient.factors.clear();
  if (!gradient.fixed) gradient.dense = {};
}

void Tensor::backward(const Tensor& gradient) const {
  require(requires_grad(), "backward: {} does not depend on a tensor that requires a gradient", *this);
  require(gradient.defined() || numel() == 1, "backward: {} has several elements, so it needs a gradient", *this);
  autograd::Pass().run(variable(), gradient.defined() ? gradient : ones(shape(), options()));
}

}  // namespace tessera
