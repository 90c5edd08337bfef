#include <tessera/train/inference/export/onnx_file.h>

#if TESSERA_WITH_ONNX

// As the library was built.
#define ONNX_ML 1
#define ONNX_NAMESPACE onnx

#include <onnx/checker.h>
#include <onnx/shape_inference/implementation.h>

namespace tessera {
namespace {

constexpr int64_t ir_version = 8;  // the one that came with the opset, and so no newer than its readers
constexpr size_t most_bytes = std::numeric_limits<int32_t>::max();  // of a protocol buffer

void declare(onnx::ValueInfoProto& value, const std::string& name, const Shape& shape) {
  value.set_name(name);
  onnx::TypeProto::Tensor& type = *value.mutable_type()->mutable_tensor_type();
  type.set_elem_type(onnx::TensorProto::FLOAT);
  onnx::TensorShapeProto& axes = *type.mutable_shape();
  for (const int64_t size : shape) {
    onnx::TensorShapeProto::Dimension& axis = *axes.add_dim();
    size == Trace::varying ? axis.set_dim_param("batch") : axis.set_dim_value(size);
  }
}

void fill(onnx::TensorProto& stored, const std::string& name, const Tensor& tensor) {
  stored.set_name(name);
  stored.set_data_type(tensor.dtype() == DType::int64 ? onnx::TensorProto::INT64 : onnx::TensorProto::FLOAT);
  for (const int64_t size : tensor.shape()) stored.add_dims(size);
  const Tensor rows = tensor.detach().contiguous();
  stored.set_raw_data(rows.raw(), rows.nbytes());
}

void fill(onnx::NodeProto& stored, const OnnxGraph::Node& node) {
  stored.set_name(node.output);
  stored.set_op_type(node.type);
  for (const std::string& input : node.inputs) stored.add_input(input);
  stored.add_output(node.output);
  for (const auto& [name, value] : node.attributes) {
    onnx::AttributeProto& attribute = *stored.add_attribute();
    attribute.set_name(name);
    if (const auto* integer = std::get_if<int64_t>(&value)) {
      attribute.set_type(onnx::AttributeProto::INT);
      attribute.set_i(*integer);
    } else if (const auto* number = std::get_if<float>(&value)) {
      attribute.set_type(onnx::AttributeProto::FLOAT);
      attribute.set_f(*number);
    } else {
      attribute.set_type(onnx::AttributeProto::INTS);
      for (const int64_t item : std::get<std::vector<int64_t>>(value)) attribute.add_ints(item);
    }
  }
}

/// Inference also notes each value's shape, for viewers, and fails if the output's is not the one that was traced.
void check(onnx::ModelProto& model) {
  try {
    onnx::checker::check_model(model);
    onnx::shape_inference::InferShapes(model, onnx::OpSchemaRegistry::Instance(),
                                       {/*check_type_val=*/true, /*strict_mode_val=*/1});
  } catch (const std::runtime_error& objection) {
    fail("the onnx library rejects the exported graph: {}", objection.what());
  }
}

}  // namespace

bool onnx_available() { return true; }

std::string encode_onnx(const OnnxGraph& graph, const Metadata& metadata) {
  onnx::ModelProto model;
  model.set_ir_version(ir_version);
  model.set_producer_name("tessera");
  model.add_opset_import()->set_version(OnnxGraph::opset);
  for (const auto& [key, value] : metadata) {
    onnx::StringStringEntryProto& entry = *model.add_metadata_props();
    entry.set_key(key);
    entry.set_value(value);
  }

  onnx::GraphProto& stored = *model.mutable_graph();
  stored.set_name("tessera");
  declare(*stored.add_input(), OnnxGraph::input, graph.input_shape);
  declare(*stored.add_output(), OnnxGraph::output, graph.output_shape);
  for (const auto& [name, tensor] : graph.constants) fill(*stored.add_initializer(), name, tensor);
  for (const OnnxGraph::Node& node : graph.nodes) fill(*stored.add_node(), node);

  check(model);
  require<InputError>(model.ByteSizeLong() <= most_bytes,
                      "the model has {}, but an ONNX file holds 2 GiB. Export to .safetensors instead.",
                      format_bytes(static_cast<int64_t>(model.ByteSizeLong())));
  return model.SerializeAsString();
}

}  // namespace tessera

#else

namespace tessera {

bool onnx_available() { return false; }

std::string encode_onnx(const OnnxGraph&, const Metadata&) {
  require_onnx();
  return {};
}

}  // namespace tessera

#endif
