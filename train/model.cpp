#include <tessera/nn/data_parallel.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/train/config/section.h>
#include <tessera/train/model.h>

namespace tessera {
namespace {

struct IResNetKeys : nn::IResNetOptions {
  bool sync_bn = false;
  config::Place depths_place;
};

void describe(config::Section& section, IResNetKeys& options) {
  constexpr double widest = 1 << 16;
  section.key("widths", options.widths, "The channels of each stage. Each stage halves the image.")
      .at_least(1)
      .at_most(widest);
  section.key("depths", options.depths, "The blocks in each stage. The default is iResNet-50.")
      .at_least(1)
      .at_most(1000)
      .locate(options.depths_place);
  section.key("embedding", options.embedding, "The length of the embedding.").at_least(1).at_most(widest);
  section.key("dropout", options.dropout, "The share of features dropped before the last linear layer.")
      .at_least(0)
      .below(1);
  section.key("sync_bn", options.sync_bn, "Batch norm spans all ranks. A single process computes the same either way.");
  section.check([&options] {
    options.depths_place.require(!options.depths.empty() && options.depths.size() == options.widths.size(),
                                 "is {} and model.widths is {}, but each stage needs one of each", options.depths,
                                 options.widths);
  });
}

Model make_iresnet(const IResNetKeys& keys, const ModelContext& context) {
  const Shape& shape = context.input.shape;
  context.place.require(shape.size() == 3, "iresnet needs images, but a sample has the shape {}", shape);
  const int fewest = keys.sync_bn ? 2 : 2 * context.group.size();
  context.place.require(
      context.batch_size.value_or(fewest) >= fewest,
      "iresnet has batch norm, so data.batch_size must be at least {} for each part of train.accumulate{}", fewest,
      fewest > 2 ? ", unless model.sync_bn is set" : "");
  nn::IResNetOptions options = keys;
  options.channels = shape[0];
  options.size = {shape[1], shape[2]};
  const auto network = std::make_shared<nn::IResNet>(options);
  if (keys.sync_bn) nn::synchronize_batch_norm(*network, context.group);
  return {.network = network, .features = options.embedding};
}

}  // namespace

config::Catalog<ModelMaker> builtin_models() {
  config::Catalog<ModelMaker> models;
  models.add<IResNetKeys>("iresnet", "The improved ResNet of ArcFace, with InsightFace's parameter names.",
                          make_iresnet);
  return models;
}

}  // namespace tessera
