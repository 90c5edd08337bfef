#include <algorithm>

#include <tessera/train/export/onnx_builder.h>

namespace tessera {

std::vector<OnnxBuilder::Name> OnnxBuilder::inputs() const {
  std::vector<Name> given;
  for (size_t index = 0; index < operation_.inputs.size(); ++index) {
    if (has(index)) given.push_back(input(index));
  }
  return given;
}

const std::vector<double>& OnnxBuilder::values_of(std::string_view setting) const {
  const auto found = std::ranges::find(operation_.settings, setting, &Setting::name);
  need(found != operation_.settings.end(), text("without its setting '{}'", setting));
  return found->values;
}

std::vector<int64_t> OnnxBuilder::integers(std::string_view setting) const {
  constexpr double far = 0x1p62;  // the largest int64, which means "to the end", is no longer one as a double
  std::vector<int64_t> whole;
  for (const double value : values_of(setting)) whole.push_back(static_cast<int64_t>(std::clamp(value, -far, far)));
  return whole;
}

// The names begin with a slash, and so differ from the parameters'.
OnnxBuilder::Name OnnxBuilder::node(std::string type, std::vector<Name> inputs, OnnxGraph::Attributes attributes) {
  const Name output = text("/{}/{}_{}", operation_.name, type, graph_.nodes.size());
  graph_.nodes.push_back({std::move(type), std::move(inputs), std::move(attributes), output});
  return output;
}

OnnxBuilder::Name OnnxBuilder::constant(const Tensor& values) {
  const Name name = text("/{}/constant_{}", operation_.name, graph_.constants.size());
  graph_.constants[name] = values;
  return name;
}

void OnnxBuilder::need(bool condition, std::string_view reason) const {
  require(condition, "the model uses '{}', which cannot be exported to ONNX {}", operation_.name, reason);
}

OnnxGraph to_onnx(const Trace& trace) {
  OnnxGraph graph{.input_shape = trace.values.front().shape, .output_shape = trace.values[trace.result].shape};
  std::vector<std::string> names(trace.values.size(), OnnxGraph::input);
  for (size_t index = 0; index < names.size(); ++index) {
    const Trace::Value& value = trace.values[index];
    if (value.constant.defined()) graph.constants[names[index] = value.name] = value.constant;
  }
  for (const Trace::Operation& operation : trace.operations) {
    OnnxBuilder builder(graph, trace, operation, names);
    const auto translation = onnx_translations().find(operation.name);
    require(translation != onnx_translations().end(),
            "the model uses '{}', which has no translation to ONNX. Export to .safetensors instead.", operation.name);
    const auto is_float = [&](int64_t at) { return at == Trace::absent || trace.values[at].dtype == DType::float32; };
    builder.need(std::ranges::all_of(operation.inputs, is_float) && is_float(operation.output),
                 "with a type other than float32");
    names[operation.output] = translation->second(builder);
  }
  graph.nodes.push_back({"Identity", {names[trace.result]}, {}, OnnxGraph::output});
  return graph;
}

}  // namespace tessera
