#include <algorithm>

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

struct AdaFaceKeys {
  double margin = 0.4;
  double scale = 64;
};

void describe(config::Section& section, AdaFaceKeys& options) {
  section.key("margin", options.margin, "It goes on the angle for short embeddings, and on the cosine for long ones.")
      .at_least(0)
      .at_most(1.5);
  section.key("scale", options.scale, "Turns cosines into logits.").above(0);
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
    all.add<AdaFaceKeys>(
        "adaface", "The same, with margins that follow each embedding's length.", [](const AdaFaceKeys& options) {
          return nn::ClassifierOptions{.head = {.margin = options.margin, .scale = options.scale}, .adaface = true};
        });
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
  options.init_std = init_std;
  options.storage = storage;
  return options;
}

double HeadConfig::margin_share(int64_t done, int64_t total) const {
  const double steps = margin_warmup * static_cast<double>(total);
  return steps > 0 ? std::min(static_cast<double>(done) / steps, 1.0) : 1;
}

void describe(config::Section& section, ClassMarginKeys& margins) {
  section.locate(margins.place);
  section.key("low", margins.low, "The margin of the class with the most training samples.").at_least(0).at_most(1.5);
  section.key("high", margins.high, "That of the class with the fewest.").at_least(0).at_most(1.5);
  section.key("power", margins.power, "Between them, a margin is linear in the count to minus this power.")
      .at_least(0.001)
      .at_most(10);
  section.check([&margins] {
    margins.place.require(margins.low <= margins.high, "`low` is {}, but cannot be above `high`, which is {}",
                          margins.low, margins.high);
  });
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
  section
      .key("init_std", head.init_std,
           "The deviation of the first rows. Unless set, √(2 / (embedding + classes)), and but for `fc` at least 0.01.")
      .above(0);
  section
      .choice("storage", head.storage, {{"float32", DType::float32}, {"bfloat16", DType::bfloat16}},
              "The type of the class rows and their optimiser state. bfloat16 is rounded stochastically.")
      .locate(head.storage_place);
  section.key("class_margins", head.class_margins, "Gives small classes larger margins, in place of `margin`.");
  section.key("margin_warmup", head.margin_warmup, "The share of the run over which the margins grow from 0.")
      .at_least(0)
      .at_most(1)
      .locate(head.warmup_place);
  section.check([&head] {
    if (head.logits().head.kind != HeadKind::fc) return;
    static constexpr char no_margins[] = "needs margins, which the head type fc lacks";
    if (head.class_margins) head.class_margins->place.fail(no_margins);
    head.warmup_place.require(head.margin_warmup == 0, no_margins);
  });
}

}  // namespace tessera
