#pragma once

#include <functional>
#include <string>

#include <tessera/core/safetensors.h>

namespace tessera::test {

/// One case of tests/golden/golden.safetensors, on a device. Its floating inputs require gradients.
struct GoldenCase {
  TensorMap inputs;
  std::map<std::string, double> attributes;  ///< Numbers, and 0 or 1 for booleans.
  std::map<std::string, std::string> words;
};

/// Runs `compute` on every case of the operator `op`, and expects PyTorch's outputs and gradients to 1e-9.
/// Returns how many cases there were.
int check_golden(const std::string& op, Device device,
                 const std::function<std::vector<Tensor>(const GoldenCase&)>& compute);

}  // namespace tessera::test
