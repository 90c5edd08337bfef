// The parts of a network that fine-tuning treats differently.
#pragma once

#include <tessera/nn/module.h>
#include <tessera/train/files/place.h>

namespace tessera {

bool holds(const std::vector<nn::Parameter>& parameters, const nn::Parameter& one);

/// The child "model" of a task's module: what the config's `model` section made. If there is none, the key at `place`
/// is at fault.
nn::Module& network_of(const nn::Module& task, const config::Place& place);

/// What pretrained weights are expected to cover: what an `nn::Backbone` declares, or all of any other network.
std::vector<nn::Parameter> backbone_of(const nn::Module& network);

/// The parameters from the network's input to the end of `part`, such as "layer2" or "layer3.1".
std::vector<nn::Parameter> parameters_through(const nn::Module& network, const std::string& part,
                                              const config::Place& place);

/// Freezes the statistics of each batch norm whose weight is among `parameters`.
void freeze_statistics(nn::Module& network, const std::vector<nn::Parameter>& parameters);
/// The same, and freezes the parameters themselves.
void freeze(nn::Module& network, const std::vector<nn::Parameter>& parameters);

}  // namespace tessera
