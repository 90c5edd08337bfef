#pragma once

#include <tessera/nn/classifier.h>
#include <tessera/train/config/section.h>

namespace tessera {

/// A config's `head` section.
struct HeadConfig {
  config::Component<nn::ClassifierOptions()> logits{{.type = "arcface"}};
  double label_smoothing = 0;
  double sample_rate = 1;
  int64_t sub_centers = 1;
  config::Bytes workspace;

  /// All that the section decides. The sizes, the seed and the device are left to fill in.
  nn::ClassifierOptions classifier_options() const;
};

void describe(config::Section& section, HeadConfig& head);

}  // namespace tessera
