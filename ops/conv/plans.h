#pragma once

#include <map>
#include <string>

namespace tessera {

/// For each convolution problem, the cuDNN engine that solves it, or whether our own kernel does. Different engines
/// round differently.
using ConvPlans = std::map<std::string, std::string>;

/// The choices that this process has made or was given.
ConvPlans conv_plans();

/// Makes later convolutions use these choices, where this GPU and cuDNN offer them, so that a resumed run repeats the
/// bits of an unbroken one.
void restore_conv_plans(const ConvPlans& plans);

/// For the CUDA back end: the recorded engine for `problem`, or an empty string; and recording one.
std::string find_conv_plan(const std::string& problem);
void record_conv_plan(const std::string& problem, const std::string& engine);

}  // namespace tessera
