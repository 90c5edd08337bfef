#pragma once

#include <tessera/nn/classifier.h>
#include <tessera/train/config/section.h>

namespace tessera {

struct ClassMarginKeys : nn::ClassMarginOptions {
  config::Place place;
};

/// A config's `head` section.
struct HeadConfig {
  config::Component<nn::ClassifierOptions()> logits{{.type = "arcface"}};
  double label_smoothing = 0;
  double sample_rate = 1;
  int64_t sub_centers = 1;
  config::Bytes workspace;
  std::optional<double> init_std;
  DType storage = DType::float32;
  config::Place storage_place;
  std::optional<ClassMarginKeys> class_margins;
  double margin_warmup = 0;
  config::Place warmup_place;

  /// All that the section decides. The sizes, the seed, the device and the classes' margins are left to fill in.
  nn::ClassifierOptions classifier_options() const;
  /// How much of their margins the samples get when `done` of `total` steps are behind them.
  double margin_share(int64_t done, int64_t total) const;
};

void describe(config::Section& section, ClassMarginKeys& margins);
void describe(config::Section& section, HeadConfig& head);

}  // namespace tessera
