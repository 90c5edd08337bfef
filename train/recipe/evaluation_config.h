#pragma once

#include <optional>

#include <tessera/train/data/sets/split.h>
#include <tessera/train/recipe/registry.h>

namespace tessera {

/// One set of `data.eval`.
struct EvaluationSetConfig {
  std::string name;  ///< Empty if `data.eval` is the set itself.
  config::Place place;
  std::optional<SplitOptions> split;     ///< If the set is held out of `data.train`.
  config::Component<DatasetMaker> open;  ///< Otherwise.
  std::vector<std::string> metrics;      ///< If empty, `eval.metrics`.
  config::Place metrics_place;
  std::optional<config::Component<DatasetMaker>> gallery;
};

/// Adds the key `eval`, which holds no set, one, or several by name.
void describe_evaluation_sets(config::Section& data, std::vector<EvaluationSetConfig>& sets, const Registry& registry);

}  // namespace tessera
