#include <algorithm>
#include <set>

#include <tessera/nn/module.h>

namespace tessera::nn {

void Module::visit(const std::string& prefix,
                   const std::function<void(const std::string&, const Module&)>& action) const {
  action(prefix, *this);
  for (const auto& [name, child] : children_) child->visit(prefix + name + ".", action);
}

std::vector<NamedParameter> Module::named_parameters() const {
  std::vector<NamedParameter> all;
  std::set<const Tensor*> seen;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const auto& [name, parameter] : module.parameters_) {
      if (seen.insert(&parameter.master()).second) all.push_back({prefix + name, parameter});
    }
  });
  return all;
}

std::vector<Parameter> Module::parameters() const {
  std::vector<Parameter> all;
  for (const NamedParameter& named : named_parameters()) all.push_back(named.parameter);
  return all;
}

std::vector<Module*> Module::children() const {
  std::vector<Module*> all;
  all.reserve(children_.size());
  for (const auto& [name, child] : children_) all.push_back(child.get());
  return all;
}

TensorMap Module::buffers() const {
  TensorMap all;
  std::set<const Tensor*> seen;
  visit("", [&](const std::string& prefix, const Module& module) {
    for (const auto& [name, buffer] : module.buffers_) {
      if (seen.insert(buffer).second) all[prefix + name] = *buffer;
    }
  });
  return all;
}

TensorMap Module::state() const {
  TensorMap all = buffers();
  for (const auto& [name, parameter] : named_parameters()) all[name] = parameter.master();
  return all;
}

void Module::load_state(const TensorMap& state) {
  const TensorMap own = this->state();
  for (const auto& [name, tensor] : state) require(own.contains(name), "load_state: the module has no '{}'", name);
  for (const auto& [name, tensor] : own) {
    require(state.contains(name), "load_state: '{}' is missing", name);
    require(state.at(name).shape() == tensor.shape(), "load_state: '{}' has the shape {}, but {} is needed", name,
            state.at(name).shape(), tensor.shape());
  }
  for (const auto& [name, tensor] : own) tensor.copy_from(state.at(name));
  for (const Parameter& parameter : parameters()) parameter.compute_copy();
}

void Module::to(TensorOptions compute) {
  place(parameters(), compute);
  move_buffers(compute);
}

void Module::move_buffers(TensorOptions compute) {
  compute_ = compute;
  for (const auto& [name, buffer] : buffers_) {
    *buffer = buffer->to(compute.device).to(is_floating(buffer->dtype()) ? wide(compute.dtype) : buffer->dtype());
  }
  for (Tensor* buffer : unsaved_buffers_) *buffer = buffer->to(compute.device);
  for (const auto& [name, child] : children_) child->move_buffers(compute);
}

void Module::train(bool on) {
  training_ = on;
  for (const auto& [name, child] : children_) child->train(on);
}

void Module::zero_grad() const {
  for (const Parameter& parameter : parameters()) parameter.zero_grad();
}

void Module::require_free(const std::string& name) const {
  const auto has = [&](const auto& entries) {
    return std::any_of(entries.begin(), entries.end(), [&](const auto& entry) {
      const auto& [taken, value] = entry;
      return taken == name;
    });
  };
  require(!name.empty() && !has(parameters_) && !has(buffers_) && !has(children_),
          "a module cannot register the name '{}': it is empty or taken", name);
}

Parameter Module::add_parameter(std::string name, const Tensor& initial, ParameterOptions options) {
  require_free(name);
  parameters_.push_back({std::move(name), Parameter(initial, options)});
  return parameters_.back().parameter;
}

void Module::add_buffer(std::string name, Tensor& buffer) {
  require_free(name);
  buffers_.emplace_back(std::move(name), &buffer);
}

void Module::adopt(std::string name, std::shared_ptr<Module> child) {
  require_free(name);
  children_.emplace_back(std::move(name), std::move(child));
}

std::string to_string(const Module& module) {
  std::string tree = module.describe();
  for (const auto& [name, child] : module.children_) {
    for (const char letter : "\n" + name + ": " + to_string(*child))
      tree += letter == '\n' ? "\n  " : std::string{letter};
  }
  return tree;
}

}  // namespace tessera::nn
