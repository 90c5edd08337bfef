#include <algorithm>
#include <cmath>

#include <fnmatch.h>

#include <tessera/nn/models/backbone.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/recipe/optimizer_config.h>

namespace tessera {
namespace {

constexpr char lr_help[] = "The learning rate, which the schedule scales.";

struct SgdKeys : nn::SgdOptions {
  config::Place nesterov_place;
};

void describe(config::Section& section, SgdKeys& options) {
  section.key("lr", options.lr, lr_help).at_least(0);
  section.key("momentum", options.momentum, "The share of the last update that carries over.").at_least(0).below(1);
  section.key("weight_decay", options.weight_decay, "Adds this multiple of a weight to its gradient.").at_least(0);
  section.key("nesterov", options.nesterov, "Uses Nesterov's form of momentum.").locate(options.nesterov_place);
  section.check([&options] {
    options.nesterov_place.require(!options.nesterov || options.momentum > 0, "needs optimizer.momentum above 0");
  });
}

struct AdamWKeys : nn::AdamWOptions {};

void describe(config::Section& section, AdamWKeys& options) {
  section.key("lr", options.lr, lr_help).at_least(0);
  section.key("beta1", options.beta1, "The decay of the gradient's running mean.").at_least(0).below(1);
  section.key("beta2", options.beta2, "The decay of the running mean of its square.").at_least(0).below(1);
  section.key("eps", options.eps, "Added to the update's denominator.").above(0);
  section.key("weight_decay", options.weight_decay, "Each step shrinks a weight by this times the rate.").at_least(0);
}

template <class Rule, class Options>
std::unique_ptr<nn::Optimizer> make(const Options& options, std::vector<nn::ParameterGroup> groups) {
  return std::make_unique<Rule>(std::move(groups), options);
}

const config::Catalog<OptimizerConfig::Maker>& rules() {
  static const auto catalog = [] {
    config::Catalog<OptimizerConfig::Maker> all;
    all.add<SgdKeys>("sgd", "Stochastic gradient descent, as PyTorch defines it.", make<nn::Sgd, SgdKeys>);
    all.add<AdamWKeys>("adamw", "Adam with decoupled decay, as PyTorch defines it.", make<nn::AdamW, AdamWKeys>);
    return all;
  }();
  return catalog;
}

bool matches(const std::string& pattern, const nn::NamedParameter& named) {
  return fnmatch(pattern.c_str(), named.name.c_str(), 0) == 0;
}

/// Moves the parameters that are `chosen` into a copy of each group, and returns the copies.
std::span<nn::ParameterGroup> split_off(std::vector<nn::ParameterGroup>& groups,
                                        const std::function<bool(const nn::Parameter&)>& chosen) {
  const auto stays = [&](const nn::NamedParameter& named) { return !chosen(named.parameter); };
  const size_t count = groups.size();
  for (size_t i = 0; i < count; ++i) {
    nn::ParameterGroup copy = groups[i];
    std::erase_if(copy.parameters, stays);
    std::erase_if(groups[i].parameters, std::not_fn(stays));
    groups.push_back(std::move(copy));
  }
  return std::span(groups).last(count);
}

void scale_rate(std::vector<nn::ParameterGroup>& groups, const std::vector<nn::Parameter>& parameters, double factor) {
  const auto is_listed = [&](const nn::Parameter& one) { return holds(parameters, one); };
  for (nn::ParameterGroup& slower : split_off(groups, is_listed)) slower.lr_scale *= factor;
}

void decay_rate_by_depth(std::vector<nn::ParameterGroup>& groups, const nn::Module& network,
                         const OptimizerConfig& optimizer) {
  const auto* backbone = dynamic_cast<const nn::Backbone*>(&network);
  optimizer.layer_decay_place.require(backbone != nullptr,
                                      "needs a model that declares its layers, as resnet and vit do");
  const auto& layers = backbone->backbone_layers();
  for (size_t depth = 0; depth < layers.size(); ++depth) {
    scale_rate(groups, layers[depth], std::pow(optimizer.layer_decay, layers.size() - 1 - depth));
    std::erase_if(groups, [](const nn::ParameterGroup& group) { return group.parameters.empty(); });
  }
}

}  // namespace

void describe(config::Section& section, GroupConfig& group) {
  section.key("match", group.match, "Parameter names, in which `*` is any text: `head.*`, `*.bias`, `model.layer1.*`.")
      .required()
      .locate(group.place);
  section.key("lr_scale", group.lr_scale, "Their rate, as a multiple of the scheduled one.").at_least(0);
  section.key("weight_decay", group.weight_decay, "Their decay, in place of the optimiser's.").at_least(0);
  section.key("momentum", group.momentum, "Their momentum or `beta1`, likewise. With 0, SGD keeps no state for them.")
      .at_least(0)
      .below(1);
}

void describe(config::Section& section, OptimizerConfig& optimizer) {
  section.type(optimizer.rule, rules());
  section.key("groups", optimizer.groups,
              "Parameters with their own rate, decay or momentum. The first matching group counts.");
  section
      .key("backbone_lr_scale", optimizer.backbone_lr_scale,
           "Multiplies the rate of the model's backbone, on top of any group's `lr_scale`.")
      .at_least(0)
      .locate(optimizer.backbone_place);
  section
      .key("layer_decay", optimizer.layer_decay,
           "Multiplies the rate once more for each of the backbone's blocks, from its end down to its stem.")
      .above(0)
      .at_most(1)
      .locate(optimizer.layer_decay_place);
  section.key("decay_norms_and_biases", optimizer.decay_norms_and_biases,
              "If false, gains, biases and all other vectors have no weight decay, unless a group gives them one.");
}

std::vector<nn::ParameterGroup> group_parameters(const nn::Module& module, const OptimizerConfig& optimizer) {
  const std::vector<GroupConfig>& groups = optimizer.groups;
  const std::vector<nn::NamedParameter> parameters = module.named_parameters();
  require(!parameters.empty(), "the task's module has no parameters to train");
  std::vector<nn::ParameterGroup> grouped;
  for (const GroupConfig& group : groups) {
    for (const std::string& pattern : group.match) {
      group.place.require(std::ranges::any_of(parameters, [&](const auto& named) { return matches(pattern, named); }),
                          "'{}' matches no parameter. Their names run from '{}' to '{}'.", pattern,
                          parameters.front().name, parameters.back().name);
    }
    grouped.push_back({.lr_scale = group.lr_scale, .weight_decay = group.weight_decay, .momentum = group.momentum});
  }
  grouped.emplace_back();
  for (const nn::NamedParameter& named : parameters) {
    const auto first = std::ranges::find_if(groups, [&](const GroupConfig& group) {
      return std::ranges::any_of(group.match, [&](const std::string& pattern) { return matches(pattern, named); });
    });
    grouped[first - groups.begin()].parameters.push_back(named);
  }
  if (optimizer.backbone_lr_scale != 1) {
    scale_rate(grouped, backbone_of(network_of(module, optimizer.backbone_place)), optimizer.backbone_lr_scale);
  }
  if (optimizer.layer_decay != 1)
    decay_rate_by_depth(grouped, network_of(module, optimizer.layer_decay_place), optimizer);
  if (!optimizer.decay_norms_and_biases) {
    const auto is_vector = [](const nn::Parameter& one) { return one.master().rank() <= 1; };
    for (nn::ParameterGroup& vectors : split_off(grouped, is_vector))
      vectors.weight_decay = vectors.weight_decay.value_or(0);
  }
  return grouped;
}

}  // namespace tessera
