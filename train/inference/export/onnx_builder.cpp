#include <algorithm>

#include <tessera/train/inference/export/onnx_builder.h>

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

}  // namespace tessera
