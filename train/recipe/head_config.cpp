#include <tessera/train/recipe/head_config.h>

namespace tessera {
namespace {

struct ArcFaceKeys : HeadOptions {};

void describe(config::Section& section, ArcFaceKeys& options) {
  section.key("margin", options.margin, "The angle, in radians, added to that between a sample and its class.")
      .at_least(0)
      .at_most(1.5);
  section.key("cos_margin", options.cos_margin, "Subtracted from that cosine. With `margin: 0` this is CosFace.")
      .at_least(0)
      .at_most(1);
  section.key("scale", options.scale, "Turns cosines into logits.").above(0);
  section.key("monotonic", options.monotonic, "Keeps the label's logit falling where the angle and margin pass π.");
}

struct FcKeys {
  bool use_bias = true;
};

void describe(config::Section& section, FcKeys& options) {
  section.key("use_bias", options.use_bias, "Gives each class a bias.");
}

const config::Catalog<nn::ClassifierOptions()>& heads() {
  static const auto catalog = [] {
    config::Catalog<nn::ClassifierOptions()> all;
    all.add<ArcFaceKeys>("arcface",
                         "Scaled cosines between embeddings and class centres, with a margin on the label's.",
                         [](const ArcFaceKeys& options) { return nn::ClassifierOptions{.head = options}; });
    all.add<FcKeys>("fc", "A linear layer.", [](const FcKeys& options) {
      return nn::ClassifierOptions{.head = {.kind = HeadKind::fc}, .use_bias = options.use_bias};
    });
    return all;
  }();
  return catalog;
}

}  // namespace

nn::ClassifierOptions HeadConfig::classifier_options() const {
  nn::ClassifierOptions options = logits();
  options.head.label_smoothing = label_smoothing;
  options.sample_rate = sample_rate;
  options.sub_centers = sub_centers;
  options.head.workspace = workspace.count;
  return options;
}

void describe(config::Section& section, HeadConfig& head) {
  section.type(head.logits, heads());
  section.key("label_smoothing", head.label_smoothing, "The share of each target that is spread over all classes.")
      .at_least(0)
      .below(1);
  section
      .key("sample_rate", head.sample_rate,
           "Below 1 this is Partial FC: a step scores its own classes, and this share of the others.")
      .above(0)
      .at_most(1);
  section.key("sub_centers", head.sub_centers, "Rows per class, of which the closest is scored.")
      .at_least(1)
      .at_most(1024);
  section
      .key("workspace", head.workspace,
           "The most memory that class scores may take; 0 chooses from what is free. A value below 1 GiB can change "
           "the rounding.")
      .operational();
}

}  // namespace tessera
