#include <algorithm>

#include <tessera/train/inference/export/onnx_builder.h>

namespace tessera {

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
