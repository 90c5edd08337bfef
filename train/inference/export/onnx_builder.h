#pragma once

#include <tessera/train/inference/export/onnx_graph.h>

namespace tessera {

/// What the translation of one traced operation works with. Inputs are counted as the operator reported them.
class OnnxBuilder {
 public:
  using Name = std::string;

  /// `names` holds those of the trace's values so far.
  OnnxBuilder(OnnxGraph& graph, const Trace& trace, const Trace::Operation& operation, const std::vector<Name>& names)
      : graph_(graph), trace_(trace), operation_(operation), names_(names) {}

  bool has(size_t input) const { return operation_.inputs.at(input) != Trace::absent; }
  Name input(size_t input) const { return names_.at(operation_.inputs.at(input)); }
  /// Those that were given.
  std::vector<Name> inputs() const;
  const Shape& shape(size_t input) const { return trace_.values.at(operation_.inputs.at(input)).shape; }
  const Shape& output_shape() const { return trace_.values[operation_.output].shape; }

  double number(std::string_view setting, size_t index = 0) const { return values_of(setting).at(index); }
  int64_t integer(std::string_view setting) const { return integers(setting).at(0); }
  std::vector<int64_t> integers(std::string_view setting) const;

  /// Each adds to the graph, and gives the new value's name.
  Name node(std::string type, std::vector<Name> inputs, OnnxGraph::Attributes attributes = {});
  Name constant(const Tensor& values);
  Name scalar(double value) { return constant(full({}, value)); }
  Name list(const std::vector<int64_t>& values) { return constant(from_values(values)); }
  /// An optional input, or else a constant that is full of `value`.
  Name input_or(size_t index, const Shape& shape, double value) {
    return has(index) ? input(index) : constant(full(shape, value));
  }

  /// Throws unless `condition` holds. `reason` follows "it cannot be exported to ONNX".
  void need(bool condition, std::string_view reason) const;

 private:
  const std::vector<double>& values_of(std::string_view setting) const;

  OnnxGraph& graph_;
  const Trace& trace_;
  const Trace::Operation& operation_;
  const std::vector<Name>& names_;
};

/// Adds the nodes of an operation, and gives the name of its result.
using OnnxTranslation = std::function<OnnxBuilder::Name(OnnxBuilder&)>;

/// By the names under which operators report to the tracer.
const std::map<std::string, OnnxTranslation>& onnx_translations();

}  // namespace tessera
