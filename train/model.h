#pragma once

#include <memory>
#include <optional>

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>
#include <tessera/train/config/component.h>
#include <tessera/train/data/dataset.h>

namespace tessera {

/// A network that maps a batch of inputs to features [B, features].
struct Model {
  std::shared_ptr<nn::Layer> network;
  int64_t features = 0;
};

struct ModelContext {
  SampleLayout input;
  /// The samples of one training pass, over all ranks; none if the model is only evaluated.
  std::optional<int64_t> batch_size;
  config::Place place;  ///< Of the `model` section.
  Group group;
};

using ModelMaker = Model(const ModelContext&);

config::Catalog<ModelMaker> builtin_models();

}  // namespace tessera
