#pragma once

#include <map>
#include <string>

namespace tessera {

/// Figures by name, such as "loss" or "top1". Shares lie in [0, 1].
using Metrics = std::map<std::string, double>;

/// "loss 1.234  top1 0.9012".
std::string to_string(const Metrics& metrics);

}  // namespace tessera
