#include <algorithm>

#include <tessera/nn/models/backbone.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/finetune/parts.h>

namespace tessera {

bool holds(const std::vector<nn::Parameter>& parameters, const nn::Parameter& one) {
  return std::ranges::find(parameters, one) != parameters.end();
}

nn::Module& network_of(const nn::Module& task, const config::Place& place) {
  for (const auto& [name, parameter] : task.named_parameters()) {
    if (!name.starts_with("model.")) continue;
    for (nn::Module* child : task.children()) {
      if (holds(child->parameters(), parameter)) return *child;
    }
  }
  place.fail("this task has its own network, and does not use the `model` section");
}

std::vector<nn::Parameter> backbone_of(const nn::Module& network) {
  const auto* backbone = dynamic_cast<const nn::Backbone*>(&network);
  return backbone != nullptr ? backbone->backbone_parameters() : network.parameters();
}

std::vector<nn::Parameter> parameters_through(const nn::Module& network, const std::string& part,
                                              const config::Place& place) {
  std::vector<nn::Parameter> parameters;
  std::vector<std::string> parts;
  size_t end = 0;
  for (const auto& [name, parameter] : network.named_parameters()) {
    parameters.push_back(parameter);
    if (name.starts_with(part + ".")) end = parameters.size();
    const std::string outermost = name.substr(0, name.find('.'));
    if (parts.empty() || parts.back() != outermost) parts.push_back(outermost);
  }
  place.require(end > 0, "the model has no part '{}'. Its parts are {}.", part, config::join(parts));
  parameters.resize(end);
  return parameters;
}

void freeze_statistics(nn::Module& network, const std::vector<nn::Parameter>& parameters) {
  auto* norm = dynamic_cast<nn::BatchNorm*>(&network);
  if (norm != nullptr && holds(parameters, norm->weight())) norm->freeze_statistics();
  for (nn::Module* child : network.children()) freeze_statistics(*child, parameters);
}

void freeze(nn::Module& network, const std::vector<nn::Parameter>& parameters) {
  freeze_statistics(network, parameters);
  for (const nn::Parameter& parameter : parameters) parameter.set_trainable(false);
}

}  // namespace tessera
