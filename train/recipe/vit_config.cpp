#include <tessera/nn/models/face_vit.h>
#include <tessera/nn/models/vit.h>
#include <tessera/train/recipe/model_keys.h>

namespace tessera::model_keys {
namespace {

/// The keys of both types that give the size.
struct TransformerSize {
  int64_t& width;
  int64_t& depth;
  int64_t& heads;
  int64_t& patch;
  double& stochastic_depth;
};

struct TransformerPlaces {
  config::Place heads;
  config::Place patch;
};

void describe_transformer(config::Section& section, const TransformerSize& size, TransformerPlaces& places) {
  section.key("width", size.width, "The length of each token.").at_least(1).at_most(widest);
  section.key("depth", size.depth, "The number of blocks.").at_least(1).at_most(1000);
  section.key("heads", size.heads, "The heads of attention, which share the width.").at_least(1).locate(places.heads);
  section.key("patch", size.patch, "The side of a patch in pixels. What is left of an image beyond them is not seen.")
      .at_least(1)
      .locate(places.patch);
  section
      .key("stochastic_depth", size.stochastic_depth,
           "The share of samples that skip a branch of the last block in training. It grows from 0 in the first.")
      .at_least(0)
      .below(1);
  section.check([size, &places] {
    places.heads.require(size.width % size.heads == 0, "is {}, which does not divide model.width, {}", size.heads,
                         size.width);
  });
}

void require_whole_patch(const Shape& image, int64_t patch, const TransformerPlaces& places) {
  places.patch.require(patch <= std::min(image[1], image[2]), "is {}, but the images have only {}x{} pixels", patch,
                       image[1], image[2]);
}

struct VitKeys {
  nn::VitOptions vit{.embedding = 512};
  std::optional<int64_t> mlp_width;
  std::optional<std::array<int64_t, 2>> grid;
  bool layer_scale = false;
  bool sync_bn = false;
  Naming names = Naming::own;
  TransformerPlaces places;
  config::Place pool_place;
  config::Place prefix_place;
};

void describe_blocks(config::Section& section, VitKeys& keys) {
  nn::TransformerBlockOptions& block = keys.vit.block;
  describe_transformer(section, {block.width, keys.vit.depth, block.heads, keys.vit.patch, block.stochastic_depth},
                       keys.places);
  section.key("mlp_width", keys.mlp_width, "The hidden width of a block's MLP. By default four times `width`.")
      .at_least(1)
      .at_most(4 * widest);
  section.choice("activation", block.activation,
                 {{"gelu", Activation::gelu}, {"quick_gelu", Activation::quick_gelu}, {"relu6", Activation::relu6}},
                 "That of the MLP.");
  section.key("eps", block.eps, "Added to the variance in the layer norms.").above(0).at_most(1);
  section.key("qkv_bias", block.qkv_bias, "Queries, keys and values have a bias.");
  section.key("layer_scale", keys.layer_scale, "Each branch has a learned gain per channel, which starts at 1e-5.");
}

void describe_tokens(config::Section& section, VitKeys& keys) {
  nn::VitOptions& vit = keys.vit;
  section.key("patch_bias", vit.patch_bias, "The patches' projection has a bias.");
  section.key("pre_norm", vit.pre_norm, "A layer norm comes before the blocks, as in CLIP.");
  section.key("class_token", vit.class_token, "A learned token comes before the patches.");
  section.key("registers", vit.registers, "Further learned tokens, after that one.").at_least(0).at_most(1024);
  section.key("grid", keys.grid, "The rows and columns of the position table. By default those of `data.size`.")
      .at_least(1)
      .at_most(1024);
  section
      .key("prefix_positions", vit.prefix_positions,
           "How many of the learned tokens have a position too. By default the class token has.")
      .at_least(0)
      .locate(keys.prefix_place);
  section.choice("resampling", vit.resampling,
                 {{"bicubic", Resampling::bicubic},
                  {"antialiased", Resampling::antialiased},
                  {"aligned_corners", Resampling::aligned_corners}},
                 "The form of bicubic interpolation that fits the table to images with another grid.");
}

void describe(config::Section& section, VitKeys& keys) {
  nn::VitOptions& vit = keys.vit;
  describe_blocks(section, keys);
  describe_tokens(section, keys);
  section
      .choice("pool", vit.pool, {{"token", nn::TokenPool::token}, {"mean", nn::TokenPool::mean}},
              "What stands for the image: the class token, or the mean of the patches' tokens.")
      .locate(keys.pool_place);
  section.key("norm_after_pool", vit.norm_after_pool, "The last layer norm follows the pooling, as timm's `fc_norm`.");
  section.key("embedding", vit.embedding, "The length of the embedding. With 0 it is the pooled token itself.")
      .at_least(0)
      .at_most(widest);
  describe_sync_bn(section, keys.sync_bn);
  describe_names(section, keys.names);
  section.check([&keys, &vit] {
    keys.pool_place.require(vit.class_token || vit.pool == nn::TokenPool::mean, "must be mean without a class token");
    const int64_t learned = (vit.class_token ? 1 : 0) + vit.registers;
    keys.prefix_place.require(vit.prefix_positions.value_or(0) <= learned,
                              "is {}, but there are only {} class and register tokens",
                              vit.prefix_positions.value_or(0), learned);
  });
}

Model make_vit(const VitKeys& keys, ModelContext context) {
  nn::VitOptions vit = keys.vit;
  if (vit.embedding == 0) context.batch_size.reset();  // only the neck has a batch norm
  const Shape& shape = checked_images("vit", context, keys.sync_bn);
  require_whole_patch(shape, vit.patch, keys.places);
  vit.channels = shape[0];
  vit.grid = keys.grid.value_or(std::array{shape[1] / vit.patch, shape[2] / vit.patch});
  vit.block.mlp_width = keys.mlp_width.value_or(4 * vit.block.width);
  vit.block.layer_scale = keys.layer_scale ? 1e-5 : 0;
  return finished(std::make_shared<nn::Vit>(vit), vit.embedding > 0 ? vit.embedding : vit.block.width, context,
                  keys.sync_bn);
}

struct FaceVitKeys : nn::FaceVitOptions {
  bool sync_bn = false;
  TransformerPlaces places;
};

void describe(config::Section& section, FaceVitKeys& keys) {
  describe_transformer(section, {keys.width, keys.depth, keys.heads, keys.patch, keys.stochastic_depth}, keys.places);
  section
      .key("token_dropout", keys.token_dropout,
           "The share of an image's tokens that skip the blocks in training. A learned token takes their place.")
      .at_least(0)
      .below(1);
  section.key("embedding", keys.embedding, "The length of the embedding.").at_least(1).at_most(widest);
  describe_sync_bn(section, keys.sync_bn);
}

Model make_face_vit(FaceVitKeys keys, const ModelContext& context) {
  const Shape& shape = checked_images("face_vit", context, keys.sync_bn);
  require_whole_patch(shape, keys.patch, keys.places);
  keys.channels = shape[0];
  keys.size = {shape[1], shape[2]};
  return finished(std::make_shared<nn::FaceVit>(keys), keys.embedding, context, keys.sync_bn);
}

}  // namespace

void add_transformers(config::Catalog<ModelMaker>& models) {
  models.add<VitKeys>(
      "vit",
      "A vision transformer, such as DINOv2 or CLIP's, then a linear layer and batch norm. The defaults "
      "are ViT-B/16's, and `weights` bring their own.",
      make_vit);
  models.add<FaceVitKeys>("face_vit", "InsightFace's vision transformer, with its names. The defaults are ViT-S's.",
                          make_face_vit);
}

}  // namespace tessera::model_keys
