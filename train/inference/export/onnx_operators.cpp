// Each of our operators in ONNX's terms.
#include <algorithm>
#include <numbers>

#include <tessera/ops/transformer/activation.h>
#include <tessera/ops/transformer/positions.h>
#include <tessera/train/inference/export/onnx_builder.h>

namespace tessera {
namespace {

using Name = OnnxBuilder::Name;
using Integers = std::vector<int64_t>;

/// The padding before each axis, and then the same after it.
Integers pads(const OnnxBuilder& b) {
  const Integers padding = b.integers("padding");
  return {padding.front(), padding.back(), padding.front(), padding.back()};
}

Name translate_conv2d(OnnxBuilder& b) {
  return b.node("Conv", b.inputs(),
                {{"kernel_shape", Integers{b.shape(1)[2], b.shape(1)[3]}},
                 {"strides", b.integers("stride")},
                 {"pads", pads(b)},
                 {"dilations", b.integers("dilation")},
                 {"group", b.integer("groups")}});
}

OnnxGraph::Attributes pooling(const OnnxBuilder& b) {
  return {{"kernel_shape", b.integers("window")}, {"strides", b.integers("stride")}, {"pads", pads(b)}};
}

Name translate_avg_pool2d(OnnxBuilder& b) {
  OnnxGraph::Attributes attributes = pooling(b);
  attributes["count_include_pad"] = 1;
  return b.node("AveragePool", b.inputs(), attributes);
}

/// For `x` of the output's shape. ONNX lines a slope up with the last axis, and ours is per channel.
Name prelu(OnnxBuilder& b, const Name& x, const Name& slope) {
  Shape per_channel(b.output_shape().size() - 1, 1);
  per_channel[0] = -1;
  return b.node("PRelu", {x, b.node("Reshape", {slope, b.list(per_channel)})});
}

Name translate_batch_norm(OnnxBuilder& b) {
  enum { x, weight, bias, mean, variance, residual, slope };
  b.need(b.integer("training") == 0, "in training mode");
  Name y = b.node("BatchNormalization",
                  {b.input(x), b.input_or(weight, b.shape(mean), 1), b.input_or(bias, b.shape(mean), 0), b.input(mean),
                   b.input(variance)},
                  {{"epsilon", static_cast<float>(b.number("eps"))}});
  if (b.has(residual)) y = b.node("Add", {y, b.input(residual)});
  if (b.has(slope)) return prelu(b, y, b.input(slope));
  return b.integer("relu") != 0 ? b.node("Relu", {y}) : y;
}

Name translate_layer_norm(OnnxBuilder& b) {
  enum { x, weight, bias, input_bias, residual };
  b.need(b.number("dropout") == 0, "with dropout");
  Name sum = b.input(x);
  for (const size_t term : {input_bias, residual}) {
    if (b.has(term)) sum = b.node("Add", {sum, b.input(term)});
  }
  const Shape row{b.shape(x).back()};
  b.need(row[0] != Trace::varying, "along the batch");
  return b.node("LayerNormalization", {sum, b.input_or(weight, row, 1), b.input_or(bias, row, 0)},
                {{"epsilon", static_cast<float>(b.number("eps"))}});
}

Name translate_linear(OnnxBuilder& b) {
  if (b.shape(0).size() == 2) return b.node("Gemm", b.inputs(), {{"transB", 1}});
  const Name y = b.node("MatMul", {b.input(0), b.node("Transpose", {b.input(1)})});
  return b.has(2) ? b.node("Add", {y, b.input(2)}) : y;
}

Name activation(OnnxBuilder& b) {
  const Name x = b.has(1) ? b.node("Add", b.inputs()) : b.input(0);
  const auto kind = static_cast<Activation>(b.integer("activation"));
  if (kind == Activation::relu6) return b.node("Clip", {x, b.scalar(0), b.scalar(6)});
  if (kind == Activation::quick_gelu)
    return b.node("Mul", {x, b.node("Sigmoid", {b.node("Mul", {x, b.scalar(1.702)})})});
  const Name erf = b.node("Erf", {b.node("Div", {x, b.scalar(std::numbers::sqrt2)})});
  return b.node("Mul", {b.node("Mul", {x, b.node("Add", {erf, b.scalar(1)})}), b.scalar(0.5)});
}

Name resampling_weights(OnnxBuilder& b) {
  const Shape& shape = b.output_shape();
  return b.constant(resampling_matrix(shape[1], shape[0], static_cast<Resampling>(b.integer("resampling"))));
}

/// The batch size is known only when the graph runs.
Name shared_tokens(OnnxBuilder& b) {
  const Name repeats = b.node("Concat", {b.node("Shape", {b.input(1)}, {{"end", 1}}), b.list({1, 1})}, {{"axis", 0}});
  const Name joined = b.node("Concat", {b.node("Expand", {b.input(0), repeats}), b.input(1)}, {{"axis", 1}});
  return b.node("Reshape", {joined, b.list(b.output_shape())});
}

/// Not LpNormalization, which leaves open what becomes of zeros.
Name translate_normalize(OnnxBuilder& b) {
  const Name length = b.node("ReduceL2", {b.input(0)}, {{"axes", b.integers("axis")}});
  return b.node("Div", {b.input(0), b.node("Max", {length, b.scalar(1e-12)})});
}

Name translate_reshape(OnnxBuilder& b) {
  static_assert(Trace::varying == -1, "which has ONNX work the size out");
  b.need(std::ranges::count(b.output_shape(), Trace::varying) <= 1, "with several axes that follow the batch size");
  return b.node("Reshape", {b.input(0), b.list(b.output_shape())});
}

Name translate_expand(OnnxBuilder& b) {
  Shape from = b.shape(0);
  Shape to = b.output_shape();
  from.insert(from.begin(), to.size() - from.size(), 1);
  for (size_t axis = 0; axis < to.size(); ++axis) {
    if (to[axis] == from[axis]) to[axis] = 1;
  }
  b.need(std::ranges::count(to, Trace::varying) == 0, "when it repeats by the batch size");
  return b.node("Expand", {b.input(0), b.list(to)});
}

Name translate_permute(OnnxBuilder& b) {
  Integers order = b.integers("order");
  for (int64_t& axis : order) axis = resolve_axis("permute", axis, b.shape(0));
  return b.node("Transpose", {b.input(0)}, {{"perm", order}});
}

Name translate_slice(OnnxBuilder& b) {
  const auto list = [&](std::string_view setting) { return b.list(b.integers(setting)); };
  return b.node("Slice", {b.input(0), list("begin"), list("end"), list("axis"), list("step")});
}

// Families that differ only in the node's type.

OnnxTranslation plain(const char* type) {
  return [type](OnnxBuilder& b) { return b.node(type, b.inputs()); };
}

OnnxTranslation binary(const char* type) {
  return [type](OnnxBuilder& b) {
    const auto operand = [&](size_t side) { return b.has(side) ? b.input(side) : b.scalar(b.number("numbers", side)); };
    return b.node(type, {operand(0), operand(1)});
  };
}

OnnxTranslation with_axis_attribute(const char* type) {
  return [type](OnnxBuilder& b) { return b.node(type, b.inputs(), {{"axis", b.integer("axis")}}); };
}

OnnxTranslation with_axis_input(const char* type) {
  return [type](OnnxBuilder& b) { return b.node(type, {b.input(0), b.list(b.integers("axis"))}); };
}

OnnxTranslation reduction(std::string type) {
  return [type = std::move(type)](OnnxBuilder& b) {
    const Integers axes = b.integers("axes");
    const int64_t keep = b.integer("keepdim");
    if (axes.empty()) return b.input(0);  // ONNX would take that for every axis
    if (type == "ReduceSum") return b.node(type, {b.input(0), b.list(axes)}, {{"keepdims", keep}});
    return b.node(type, {b.input(0)}, {{"axes", axes}, {"keepdims", keep}});
  };
}

}  // namespace

const std::map<std::string, OnnxTranslation>& onnx_translations() {
  static const std::map<std::string, OnnxTranslation> translations{
      {"conv2d", translate_conv2d},
      {"max_pool2d", [](OnnxBuilder& b) { return b.node("MaxPool", b.inputs(), pooling(b)); }},
      {"avg_pool2d", translate_avg_pool2d},
      {"batch_norm", translate_batch_norm},
      {"prelu", [](OnnxBuilder& b) { return prelu(b, b.input(0), b.input(1)); }},
      {"layer_norm", translate_layer_norm},
      {"linear", translate_linear},
      {"matmul", plain("MatMul")},
      {"normalize", translate_normalize},
      {"activate", activation},
      {"resampling_matrix", resampling_weights},
      {"prepend_tokens", shared_tokens},
      {"softmax", with_axis_attribute("Softmax")},
      {"log_softmax", with_axis_attribute("LogSoftmax")},

      {"add", binary("Add")},
      {"subtract", binary("Sub")},
      {"multiply", binary("Mul")},
      {"negate", binary("Mul")},
      {"divide", binary("Div")},
      {"maximum", binary("Max")},
      {"minimum", binary("Min")},
      {"clamp",
       [](OnnxBuilder& b) {
         return b.node("Clip", {b.input(0), b.scalar(b.number("low")), b.scalar(b.number("high"))});
       }},
      {"abs", plain("Abs")},
      {"square", [](OnnxBuilder& b) { return b.node("Mul", {b.input(0), b.input(0)}); }},
      {"sqrt", plain("Sqrt")},
      {"rsqrt", [](OnnxBuilder& b) { return b.node("Reciprocal", {b.node("Sqrt", b.inputs())}); }},
      {"pow", [](OnnxBuilder& b) { return b.node("Pow", {b.input(0), b.scalar(b.number("exponent"))}); }},
      {"exp", plain("Exp")},
      {"log", plain("Log")},
      {"sin", plain("Sin")},
      {"cos", plain("Cos")},
      {"acos", plain("Acos")},
      {"tanh", plain("Tanh")},
      {"sigmoid", plain("Sigmoid")},
      {"relu", plain("Relu")},

      {"sum", reduction("ReduceSum")},
      {"mean", reduction("ReduceMean")},
      {"max", reduction("ReduceMax")},
      {"min", reduction("ReduceMin")},

      {"copy", [](OnnxBuilder& b) { return b.input(0); }},
      {"reshape", translate_reshape},
      {"unsqueeze", with_axis_input("Unsqueeze")},
      {"squeeze", with_axis_input("Squeeze")},
      {"permute", translate_permute},
      {"expand", translate_expand},
      {"slice", translate_slice},
      {"concatenate", with_axis_attribute("Concat")},
  };
  return translations;
}

}  // namespace tessera
