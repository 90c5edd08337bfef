#pragma once

#include <memory>
#include <string>
#include <vector>

#include <tessera/core/safetensors.h>
#include <tessera/nn/parameter.h>

namespace tessera::nn {

struct NamedParameter {
  std::string name;  ///< The path from the module that was asked, such as "layer1.0.conv1.weight".
  Parameter parameter;
};

/// A tree of named parameters, buffers and other modules. A module starts on the CPU, in float32, in training mode.
class Module {
 public:
  Module() = default;
  virtual ~Module() = default;
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  /// In order of registration, and each once, however often it is shared.
  std::vector<NamedParameter> named_parameters() const;
  std::vector<Parameter> parameters() const;
  std::vector<Module*> children() const;
  /// State that is saved but not learned, such as running statistics.
  TensorMap buffers() const;

  /// Masters and buffers, by name. They are the module's own tensors: writing into them changes it.
  TensorMap state() const;
  /// Copies from `state`, which must have exactly the names and shapes that `state()` has.
  void load_state(const TensorMap& state);

  /// Moves to a device, to compute in bfloat16, float32 or float64. Do it before making an optimiser or a graph.
  void to(TensorOptions compute);
  TensorOptions compute_options() const { return compute_; }

  virtual void train(bool on = true);
  void eval() { train(false); }
  bool training() const { return training_; }

  void zero_grad() const;

  /// The name and sizes of this module alone, such as "Linear(512 => 10)".
  virtual std::string describe() const { return "Module"; }

 protected:
  Parameter add_parameter(std::string name, const Tensor& initial, ParameterOptions options = {});
  /// `buffer` is a member of this module, which `to` replaces.
  void add_buffer(std::string name, Tensor& buffer);
  /// The same for a tensor that follows from the options or the step, and so is no part of the state. It keeps
  /// its type.
  void add_unsaved_buffer(Tensor& buffer) { unsaved_buffers_.push_back(&buffer); }

  template <class Child>
  Child& add_module(std::string name, std::shared_ptr<Child> child) {
    Child& added = *child;
    adopt(std::move(name), std::move(child));
    return added;
  }

 private:
  friend std::string to_string(const Module& module);
  void adopt(std::string name, std::shared_ptr<Module> child);
  void require_free(const std::string& name) const;
  void visit(const std::string& prefix, const std::function<void(const std::string&, const Module&)>& action) const;
  void move_buffers(TensorOptions compute);

  std::vector<NamedParameter> parameters_;
  std::vector<std::pair<std::string, Tensor*>> buffers_;
  std::vector<Tensor*> unsaved_buffers_;
  std::vector<std::pair<std::string, std::shared_ptr<Module>>> children_;
  TensorOptions compute_;
  bool training_ = true;
};

/// The tree, a module to a line.
std::string to_string(const Module& module);

/// A module with one input and one output. The input has the module's compute type.
class Layer : public Module {
 public:
  virtual Tensor forward(const Tensor& x) = 0;
  Tensor operator()(const Tensor& x) { return forward(x); }
};

}  // namespace tessera::nn
