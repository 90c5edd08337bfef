#pragma once

#include <memory>
#include <optional>

#include <tessera/distributed/group.h>
#include <tessera/nn/module.h>
#include <tessera/train/config/component.h>
#include <tessera/train/config/values.h>
#include <tessera/train/data/dataset.h>

namespace tessera {

/// A network that maps a batch of inputs to features [B, features].
struct Model {
  std::shared_ptr<nn::Layer> network;
  int64_t features = 0;
  bool reads_tokens = false;  ///< Its input is int64 [B, N], at any N.
};

struct ModelContext {
  SampleLayout input;
  /// The samples of one training pass, over all ranks; none if the model is only evaluated.
  std::optional<int64_t> batch_size;
  config::Place place;  ///< Of the `model` section.
  Group group;
  int64_t vocabulary = 0;  ///< How many tokens there are, if the inputs are tokens.
};

using ModelMaker = Model(const ModelContext&);

config::Catalog<ModelMaker> builtin_models();

/// A config's `model` section: a type with its own keys, and the keys for fine-tuning that every type has.
struct ModelConfig : config::Component<ModelMaker> {
  /// Makes the model and freezes what the keys say. It reads no file, so a saved run does not need `weights`.
  Model operator()(const ModelContext& context) const;  // NOLINT(bugprone-derived-method-shadowing-base-method)

  config::Path weights;
  std::optional<std::string> freeze_through;
  config::Place freeze_place;
  bool freeze_statistics = false;
  std::optional<std::string> weights_prefix;
  bool checkpoint_activations = false;
  config::Place checkpoint_place;
  double freeze_for = 0;  ///< A share of the run if below 1, else a number of steps.
  config::Place freeze_for_place;

  /// Whether `freeze_for` covers the step that follows `done` others.
  bool is_frozen_after(int64_t done, int64_t total_steps) const;
};

void describe(config::Section& section, ModelConfig& model, const config::Catalog<ModelMaker>& catalog);

}  // namespace tessera
