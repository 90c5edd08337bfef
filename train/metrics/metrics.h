#pragma once

#include <map>
#include <string>
#include <string_view>

namespace tessera {

/// Figures by name, such as "loss" or "top1". Shares lie in [0, 1].
using Metrics = std::map<std::string, double>;

/// Whether the figure `name` counts samples that the others leave out, as "unmatched_queries" does.
bool counts_left_out(std::string_view name);

/// "0.9012", or "6" for a count.
std::string format_figure(std::string_view name, double value);

/// "loss 1.2345  top1 0.9012".
std::string to_string(const Metrics& metrics);

}  // namespace tessera
