#pragma once

#include <memory>

#include <tessera/nn/optimizer.h>
#include <tessera/train/config/section.h>

namespace tessera {

/// Parameters, chosen by name, that get a rate, a decay or a momentum of their own.
struct GroupConfig {
  std::vector<std::string> match;
  double lr_scale = 1;
  std::optional<double> weight_decay;
  config::Place place;
  std::optional<double> momentum;
};

/// A config's `optimizer` section.
struct OptimizerConfig {
  using Maker = std::unique_ptr<nn::Optimizer>(std::vector<nn::ParameterGroup>);

  config::Component<Maker> rule{{.type = "sgd"}};
  std::vector<GroupConfig> groups;
  double backbone_lr_scale = 1;
  config::Place backbone_place;
  double layer_decay = 1;
  config::Place layer_decay_place;
  bool decay_norms_and_biases = true;
};

void describe(config::Section& section, GroupConfig& group);
void describe(config::Section& section, OptimizerConfig& optimizer);

/// A group for each of `groups`, and a last one with the parameters that none matches. A parameter joins the first
/// group that it matches. A pattern that matches nothing is an `InputError`. With a `backbone_lr_scale`, as many groups
/// again follow, which take the backbone's share of each. `layer_decay` and `decay_norms_and_biases` split
/// them further.
std::vector<nn::ParameterGroup> group_parameters(const nn::Module& module, const OptimizerConfig& optimizer);

}  // namespace tessera
