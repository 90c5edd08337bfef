// Records which operators a function calls, so that an exporter never restates a model. An operator takes part with one
// line at its top:
//
//   if (tracing()) return traced("softmax", {x}, {{"axis", axis}}, [&] { return softmax(x, axis); });
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include <tessera/core/tensor.h>

namespace tessera {

/// An operator's argument that is no tensor: a number or a flag, or a list of them.
struct Setting {
  template <class T>
  Setting(std::string name, const T& value) : name(std::move(name)) {
    if constexpr (std::is_arithmetic_v<T>) {
      values.push_back(static_cast<double>(value));
    } else {
      values.assign(value.begin(), value.end());
    }
  }

  friend bool operator==(const Setting&, const Setting&) = default;

  std::string name;
  std::vector<double> values;
};

/// A function of one tensor, as a list of operations that holds at any batch size.
struct Trace {
  /// The size of an axis that depends on the batch size.
  static constexpr int64_t varying = -1;
  /// An optional input that was not given.
  static constexpr int64_t absent = -1;

  struct Value {
    Shape shape;
    DType dtype;
    std::string name;  ///< A constant's.
    Tensor constant;   ///< Undefined for the input, and for what operations give.
  };

  /// Inputs and the output are positions in `values`.
  struct Operation {
    friend bool operator==(const Operation&, const Operation&) = default;

    std::string name;
    std::vector<int64_t> inputs;
    std::vector<Setting> settings;
    int64_t output;
  };

  std::vector<Value> values;  ///< The first is the function's input.
  std::vector<Operation> operations;
  int64_t result = 0;
};

/// Traces `function` on float32 batches on the CPU, whose samples have `sample_shape`. Every tensor that it uses must
/// be its input, one of `constants`, or the unchanged result of an operator that reports. It may not read a value on
/// the host, and must do the same at two batch sizes. Anything else would give a wrong trace, and so throws.
Trace trace(const std::function<Tensor(const Tensor&)>& function, const Shape& sample_shape,
            const std::map<std::string, Tensor>& constants);

/// Whether an operator that this thread calls now must report itself.
bool tracing();

/// Notes one operation, and returns what `compute` gives. `tracing` is false meanwhile, so `compute` can call the
/// operator again, and the operators that it is made of stay out of the trace.
Tensor traced(std::string_view name, const std::vector<Tensor>& inputs, std::vector<Setting> settings,
              const std::function<Tensor()>& compute);

}  // namespace tessera
