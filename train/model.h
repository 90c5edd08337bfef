#pragma once

#include <memory>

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
  int64_t batch_size = 0;  ///< In training.
  config::Place place;     ///< Of the `model` section.
};

using ModelMaker = Model(const ModelContext&);

config::Catalog<ModelMaker> builtin_models();

}  // namespace tessera
