#pragma once

#include <variant>

#include <tessera/core/safetensors.h>
#include <tessera/core/trace.h>

namespace tessera {

/// A float32 function of one batch, in ONNX's operators. Values go by name.
struct OnnxGraph {
  static constexpr int64_t opset = 17;
  static constexpr char input[] = "input";
  static constexpr char output[] = "embedding";

  using Attributes = std::map<std::string, std::variant<int64_t, float, std::vector<int64_t>>>;

  struct Node {
    std::string type;
    std::vector<std::string> inputs;
    Attributes attributes;
    std::string output;
  };

  /// `Trace::varying` stands for the batch size.
  Shape input_shape;
  Shape output_shape;
  std::vector<Node> nodes;
  TensorMap constants;  ///< Of float32 or int64.
};

/// Throws, naming the operator, if one has no exact form in ONNX.
OnnxGraph to_onnx(const Trace& trace);

}  // namespace tessera
