#include <cmath>

#include <tessera/nn/data_parallel.h>
#include <tessera/nn/models/deep_ten.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/nn/models/mlp.h>
#include <tessera/nn/models/mobilefacenet.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/recipe/model_keys.h>

namespace tessera {
namespace model_keys {

void describe_sync_bn(config::Section& section, bool& sync_bn) {
  section.key("sync_bn", sync_bn, "Batch norm spans all ranks. A single process computes the same either way.");
}

void describe_names(config::Section& section, Naming& names) {
  section
      .choice("names", names,
              {{"timm", Naming::own}, {"transformers", Naming::transformers}, {"torchvision", Naming::torchvision}},
              "Whose names the tensors get in an export to safetensors. `weights` bring their own.")
      .operational();
}

const Shape& checked_images(std::string_view type, const ModelContext& context, bool sync_bn) {
  const Shape& shape = context.input.shape;
  context.place.require(shape.size() == 3, "{} needs images, but a sample has the shape {}", type, shape);
  const int fewest = sync_bn ? 2 : 2 * context.group.size();
  context.place.require(context.batch_size.value_or(fewest) >= fewest,
                        "{} has batch norm, so data.batch_size must be at least {} for each part of train.accumulate{}",
                        type, fewest, fewest > 2 ? ", unless model.sync_bn is set" : "");
  return shape;
}

Model finished(std::shared_ptr<nn::Layer> network, int64_t features, const ModelContext& context, bool sync_bn) {
  if (sync_bn) nn::synchronize_batch_norm(*network, context.group);
  return {.network = std::move(network), .features = features};
}

namespace {

struct IResNetKeys : nn::IResNetOptions {
  bool sync_bn = false;
  config::Place depths_place;
};

void describe(config::Section& section, IResNetKeys& options) {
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
  describe_sync_bn(section, options.sync_bn);
  section
      .key("conv_init_std", options.conv_init_std,
           "The deviation of the convolutions' first weights; InsightFace's is 0.1. Unless set, they start as "
           "PyTorch's.")
      .above(0)
      .operational();  // it means nothing to a run that has begun
  section.check([&options] {
    options.depths_place.require(!options.depths.empty() && options.depths.size() == options.widths.size(),
                                 "is {} and model.widths is {}, but each stage needs one of each", options.depths,
                                 options.widths);
  });
}

Model make_iresnet(const IResNetKeys& keys, const ModelContext& context) {
  const Shape& shape = checked_images("iresnet", context, keys.sync_bn);
  nn::IResNetOptions options = keys;
  options.channels = shape[0];
  options.size = {shape[1], shape[2]};
  return finished(std::make_shared<nn::IResNet>(options), options.embedding, context, keys.sync_bn);
}

struct BackboneKeys {
  int64_t layers = 50;
  int64_t width = 64;
  bool sync_bn = false;

  nn::ResNetOptions backbone(std::string_view type, const ModelContext& context) const {
    nn::ResNetOptions options = nn::resnet_options(layers);
    options.width = width;
    options.channels = checked_images(type, context, sync_bn)[0];
    return options;
  }
};

void describe_backbone(config::Section& section, BackboneKeys& keys) {
  section.choice("layers", keys.layers, {{"18", 18}, {"34", 34}, {"50", 50}, {"101", 101}, {"152", 152}},
                 "Which ResNet it is.");
  section.key("width", keys.width, "The channels of the first stage. Published weights have 64.")
      .at_least(1)
      .at_most(1024);
  describe_sync_bn(section, keys.sync_bn);
}

struct ResNetKeys : BackboneKeys {
  int64_t embedding = 512;
  int64_t last_stride = 2;
  bool pools_by_gem = false;
  nn::GemOptions gem;
  Naming names = Naming::own;
  config::Place pool_place;
};

void describe(config::Section& section, ResNetKeys& keys) {
  describe_backbone(section, keys);
  section.key("embedding", keys.embedding, "The length of the embedding. With 0 it is the pooled channels themselves.")
      .at_least(0)
      .at_most(widest);
  section.key("last_stride", keys.last_stride, "With 1, the last stage does not halve the feature maps.")
      .at_least(1)
      .at_most(2);
  section
      .choice("pool", keys.pools_by_gem, {{"mean", false}, {"gem", true}},
              "Each channel's mean, or its generalised mean, which favours the strong responses.")
      .locate(keys.pool_place);
  section.key("gem_p", keys.gem.p, "The power of `gem`. With 1 it is the mean.").above(0).at_most(100);
  section.key("learn_gem_p", keys.gem.learned, "Makes that power the parameter `pool.p`.");
  describe_names(section, keys.names);
  section.check([&keys] {
    keys.pool_place.require(keys.pools_by_gem || (!keys.gem.learned && keys.gem.p == nn::GemOptions().p),
                            "must be gem for gem_p and learn_gem_p to have an effect");
  });
}

Model make_resnet(const ResNetKeys& keys, const ModelContext& context) {
  nn::ResNetOptions backbone = keys.backbone("resnet", context);
  backbone.last_stride = keys.last_stride;
  const auto network = std::make_shared<nn::ResNetEmbedder>(backbone, keys.embedding,
                                                            keys.pools_by_gem ? std::optional(keys.gem) : std::nullopt);
  return finished(network, keys.embedding > 0 ? keys.embedding : network->feature_channels(), context, keys.sync_bn);
}

struct DeepTenKeys : BackboneKeys, nn::DeepTenOptions {};

void describe(config::Section& section, DeepTenKeys& keys) {
  describe_backbone(section, keys);
  section.key("reduced", keys.reduced, "The channels that the Encoding layer sees.").at_least(1).at_most(4096);
  section.key("codewords", keys.codewords, "The embedding has `reduced` values for each.").at_least(1).at_most(1024);
  section.choice("scale_init", keys.scale_init,
                 {{"symmetric", nn::ScaleInit::symmetric}, {"negative", nn::ScaleInit::negative}},
                 "The codewords' scales start in ±1/√`codewords`, or in (−1, 0).");
}

Model make_deep_ten(const DeepTenKeys& keys, const ModelContext& context) {
  return finished(std::make_shared<nn::DeepTen>(keys.backbone("deep_ten", context), keys),
                  keys.codewords * keys.reduced, context, keys.sync_bn);
}

struct MobileFaceNetKeys : nn::MobileFaceNetOptions {
  bool sync_bn = false;
};

void describe(config::Section& section, MobileFaceNetKeys& keys) {
  section.key("blocks", keys.blocks, "The residual blocks at each size of the feature maps.").at_least(1).at_most(1000);
  section.key("scale", keys.scale, "Between the blocks there are 64 and then 128 channels, times this.")
      .at_least(1)
      .at_most(64);
  section.key("embedding", keys.embedding, "The length of the embedding.").at_least(1).at_most(widest);
  describe_sync_bn(section, keys.sync_bn);
}

Model make_mobilefacenet(MobileFaceNetKeys keys, const ModelContext& context) {
  const Shape& shape = checked_images("mobilefacenet", context, keys.sync_bn);
  keys.channels = shape[0];
  keys.size = {shape[1], shape[2]};
  return finished(std::make_shared<nn::MobileFaceNet>(keys), keys.embedding, context, keys.sync_bn);
}

struct MlpKeys : nn::MlpOptions {};

void describe(config::Section& section, MlpKeys& keys) {
  section.key("widths", keys.widths, "The size of each hidden layer. With `[]` the model is a linear map.")
      .at_least(1)
      .at_most(widest);
  section.key("embedding", keys.embedding, "The length of the embedding.").at_least(1).at_most(widest);
  section.key("dropout", keys.dropout, "The share of values dropped after each hidden layer.").at_least(0).below(1);
}

Model make_mlp(MlpKeys keys, const ModelContext& context) {
  keys.inputs = element_count(context.input.shape);
  return {.network = std::make_shared<nn::Mlp>(keys), .features = keys.embedding};
}

}  // namespace
}  // namespace model_keys

config::Catalog<ModelMaker> builtin_models() {
  using namespace model_keys;
  config::Catalog<ModelMaker> models;
  models.add<IResNetKeys>("iresnet", "The improved ResNet of ArcFace, with InsightFace's parameter names.",
                          make_iresnet);
  models.add<ResNetKeys>(
      "resnet", "A ResNet with torchvision's and timm's names, pooling, a linear layer and batch norm.", make_resnet);
  models.add<DeepTenKeys>("deep_ten", "The same ResNet, a 1×1 convolution, the Encoding layer and L2 normalisation.",
                          make_deep_ten);
  add_transformers(models);
  models.add<MobileFaceNetKeys>("mobilefacenet", "InsightFace's MobileFaceNet, with its names.", make_mobilefacenet);
  models.add<MlpKeys>("mlp", "Linear layers and ReLU, for `features` or any other input, flattened.", make_mlp);
  return models;
}

void describe(config::Section& section, ModelConfig& model, const config::Catalog<ModelMaker>& catalog) {
  section.type(model, catalog);
  section
      .key("weights", model.weights,
           "What a new run starts from: a safetensors file, a model hub's folder, or a name in the Hugging Face cache.")
      .operational();
  section.key("weights_prefix", model.weights_prefix, "Chooses among several networks in them, such as `model_ema`.")
      .operational();
  section
      .key("freeze_through", model.freeze_through,
           "A part such as `layer2`. It and all before it keep their weights and their batch-norm statistics.")
      .locate(model.freeze_place);
  section
      .key("freeze_for", model.freeze_for,
           "The backbone's weights first stay as they are for this share of the run or, from 1 up, this many steps.")
      .at_least(0)
      .locate(model.freeze_for_place);
  section.key("freeze_statistics", model.freeze_statistics,
              "The backbone's batch norms use their running statistics in training too, and keep them.");
  section
      .key("checkpoint_activations", model.checkpoint_activations,
           "Saves memory by computing each block again in the backward pass. The results are the same.")
      .operational()
      .locate(model.checkpoint_place);
}

bool ModelConfig::is_frozen_after(int64_t done, int64_t total_steps) const {
  return static_cast<double>(done) < std::round(freeze_for < 1 ? freeze_for * total_steps : freeze_for);
}

Model ModelConfig::operator()(const ModelContext& context) const {
  Model model = Component::operator()(context);
  nn::Module& network = *model.network;
  if (freeze_through) freeze(network, parameters_through(network, *freeze_through, freeze_place));
  if (freeze_statistics) tessera::freeze_statistics(network, backbone_of(network));
  if (checkpoint_activations) {
    auto* backbone = dynamic_cast<nn::Backbone*>(&network);
    checkpoint_place.require(backbone != nullptr, "needs a model with blocks, which {} does not declare", type);
    backbone->checkpoint_activations();
  }
  return model;
}

}  // namespace tessera
