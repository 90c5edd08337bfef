#pragma once

#include <tessera/train/inference/export/onnx_graph.h>

namespace tessera {

/// Whether this build has the onnx library.
bool onnx_available();

inline void require_onnx() {
  require<InputError>(onnx_available(),
                      "this build cannot write ONNX. Install libonnx-dev and libprotobuf-dev, and run CMake again.");
}

/// The bytes of an ONNX file, once the library has checked its nodes and their shapes.
std::string encode_onnx(const OnnxGraph& graph, const Metadata& metadata);

}  // namespace tessera
