#include <algorithm>
#include <tuple>

#include <tessera/core/autograd.h>
#include <tessera/core/graph.h>
#include <tessera/core/random.h>
#include <tessera/core/trace.h>

namespace tessera {
namespace {

/// Builds the trace of one call.
class Tracer {
 public:
  Tracer(const Tensor& input, const std::map<std::string, Tensor>& constants) {
    add_value(input);
    for (const auto& [name, tensor] : constants) constant_names_[identity(tensor)] = name;
  }

  /// `role` says what the tensor is for, should it be unknown.
  int64_t find(const Tensor& tensor, std::string_view role) {
    if (!tensor.defined()) return Trace::absent;
    if (const auto known = positions_.find(identity(tensor)); known != positions_.end()) return known->second;
    const auto constant = constant_names_.find(identity(tensor));
    require(constant != constant_names_.end(),
            "{}, {}, is no parameter or buffer, and no traced operator gave it. It comes from an operator that does "
            "not report to the tracer, or was made or changed in place during the forward pass",
            role, tensor);
    return add_value(tensor, constant->second);
  }

  int64_t add_value(const Tensor& tensor, const std::string& name = "") {
    alive_.push_back(tensor);
    trace.values.push_back({tensor.shape(), tensor.dtype(), name, name.empty() ? Tensor{} : tensor});
    return positions_[identity(tensor)] = std::ssize(trace.values) - 1;
  }

  Trace trace;

 private:
  /// Handles that agree in all this show the same elements. The version tells when those have been changed.
  using Identity = std::tuple<const void*, Shape, Strides, DType, int64_t>;

  static Identity identity(const Tensor& tensor) {
    return {tensor.raw(), tensor.shape(), tensor.strides(), tensor.dtype(), tensor.version()};
  }

  std::map<Identity, int64_t> positions_;
  std::map<Identity, std::string> constant_names_;
  std::vector<Tensor> alive_;  // or another tensor could get the address of one that is known
};

thread_local Tracer* listening = nullptr;

/// Sends this thread's reports to a tracer, or to none, for a scope.
class Listen {
 public:
  explicit Listen(Tracer* tracer) : outer_(std::exchange(listening, tracer)) {}
  ~Listen() { listening = outer_; }
  Listen(const Listen&) = delete;
  Listen& operator=(const Listen&) = delete;

 private:
  Tracer* outer_;
};

Trace trace_batch(const std::function<Tensor(const Tensor&)>& function, Shape shape, int64_t batch_size,
                  const std::map<std::string, Tensor>& constants) {
  shape.insert(shape.begin(), batch_size);
  const Tensor input = empty(shape);
  fill_normal(input, 1, {static_cast<uint64_t>(batch_size), purpose("trace")}, 0);
  Tracer tracer(input, constants);
  const NoGrad no_grad;
  const Listen listen(&tracer);
  Tensor result;
  // A trace is replayed as a graph is, so it takes the same check against reads on the host.
  Graph(input.device(), [&] { result = function(input); }, {.eager_runs = 0}).run();
  require(result.defined(), "the function returned no tensor");
  tracer.trace.result = tracer.find(result, "the result");
  return std::move(tracer.trace);
}

/// `first`, with the axes marked in which `second` differs. They may differ in nothing else.
Trace generalize(Trace first, const Trace& second) {
  const auto [own, other] = std::ranges::mismatch(first.operations, second.operations);
  require(own == first.operations.end() && other == second.operations.end() && first.result == second.result,
          "what it does depends on the size or the values of the batch, from {} on",
          own == first.operations.end() ? "the end" : text("'{}'", own->name));
  for (size_t index = 0; index < first.values.size(); ++index) {
    Trace::Value& value = first.values[index];
    const Trace::Value& twin = second.values[index];
    require(value.name == twin.name && value.shape.size() == twin.shape.size(),
            "which tensors it uses depends on the size or the values of the batch");
    for (size_t axis = 0; axis < value.shape.size(); ++axis) {
      if (value.shape[axis] != twin.shape[axis]) value.shape[axis] = Trace::varying;
    }
  }
  return first;
}

}  // namespace

Trace trace(const std::function<Tensor(const Tensor&)>& function, const Shape& sample_shape,
            const std::map<std::string, Tensor>& constants) {
  try {
    return generalize(trace_batch(function, sample_shape, 2, constants),
                      trace_batch(function, sample_shape, 3, constants));
  } catch (const OutOfMemory&) {
    throw;
  } catch (const Error& cause) {
    fail("cannot trace the model: {}", cause.what());
  }
}

bool tracing() { return listening != nullptr; }

Tensor traced(std::string_view name, const std::vector<Tensor>& inputs, std::vector<Setting> settings,
              const std::function<Tensor()>& compute) {
  if (!tracing()) return compute();
  Tracer& tracer = *listening;
  Trace::Operation operation{.name = std::string(name), .settings = std::move(settings)};
  for (const Tensor& input : inputs) operation.inputs.push_back(tracer.find(input, text("an input of '{}'", name)));
  const Listen deaf(nullptr);
  Tensor output = compute();
  operation.output = tracer.add_value(output);
  tracer.trace.operations.push_back(std::move(operation));
  return output;
}

}  // namespace tessera
