#include <cmath>

#include <tessera/nn/models/resnet.h>
#include <tessera/train/finetune/architecture.h>

namespace tessera {
namespace {

/// The tensors below a prefix, and the keys that are read off them.
class ShapeReader {
 public:
  ShapeReader(const TensorShapes& shapes, std::string prefix) : shapes_(shapes), prefix_(std::move(prefix)) {}

  bool has(const std::string& name) const { return shapes_.contains(prefix_ + name); }

  /// 0 if there is no such tensor or axis.
  int64_t size(const std::string& name, size_t axis = 0) const {
    const auto found = shapes_.find(prefix_ + name);
    return found != shapes_.end() && axis < found->second.size() ? found->second[axis] : 0;
  }

  /// How many numbers from `first` on name a tensor between `before` and `after`.
  int64_t count(const std::string& before, const std::string& after, int64_t first = 0) const {
    int64_t found = 0;
    while (has(text("{}{}{}", before, first + found, after))) ++found;
    return found;
  }

  void set(const std::string& key, const auto& value) { keys[key] = text("{}", value); }
  void set_size(const std::string& key, int64_t value) {
    if (value > 0) set(key, value);
  }

  Settings keys;

 private:
  const TensorShapes& shapes_;
  std::string prefix_;
};

Shape stage_depths(const ShapeReader& r) {
  Shape depths(r.count("layer", ".0.conv1.weight", 1));
  for (size_t i = 0; i < depths.size(); ++i) depths[i] = r.count(text("layer{}.", i + 1), ".conv1.weight");
  return depths;
}

void read_resnet(ShapeReader& r) {
  for (const int64_t layers : {18, 34, 50, 101, 152}) {
    const nn::ResNetOptions known = nn::resnet_options(layers);
    if (known.depths == stage_depths(r) && known.bottleneck == r.has("layer1.0.conv3.weight")) r.set("layers", layers);
  }
  r.set_size("width", r.size("conv1.weight"));
}

void read_iresnet(ShapeReader& r) {
  const Shape depths = stage_depths(r);
  Shape widths(depths.size());
  for (size_t i = 0; i < widths.size(); ++i) widths[i] = r.size(text("layer{}.0.conv1.weight", i + 1));
  r.set("depths", depths);
  r.set("widths", widths);
  r.set_size("embedding", r.size("fc.weight"));
}

void read_mobilefacenet(ShapeReader& r) {
  Shape blocks;
  for (const int stage : {1, 3, 5, 7}) {
    blocks.push_back(std::max<int64_t>(r.count(text("layers.{}.layers.", stage), ".layers.0.layers.0.weight"), 1));
  }
  r.set("blocks", blocks);
  r.set_size("scale", r.size("layers.0.layers.0.weight") / 64);
  r.set_size("embedding", r.size("features.layers.2.weight"));
}

void read_transformer(ShapeReader& r) {
  r.set_size("width", r.size("patch_embed.proj.weight"));
  r.set_size("patch", r.size("patch_embed.proj.weight", 2));
  r.set_size("depth", r.count("blocks.", ".attn.qkv.weight"));
}

/// The table has a row for each patch, after those of none, one or all of the learned tokens.
void read_positions(ShapeReader& r, std::array<int64_t, 2> grid) {
  const int64_t class_tokens = r.has("cls_token") ? 1 : 0;
  for (const int64_t prefix : {class_tokens, int64_t{0}, class_tokens + r.size("reg_token", 1)}) {
    const int64_t patches = r.size("pos_embed", 1) - prefix;
    if (patches <= 0) continue;
    const int64_t rows = grid[0] > 0 ? grid[0] : std::llround(std::sqrt(static_cast<double>(patches)));
    const int64_t columns = grid[0] > 0 ? grid[1] : rows;
    if (patches % rows != 0 || patches / rows != columns) continue;
    r.set("grid", Shape{rows, columns});
    return r.set("prefix_positions", prefix);
  }
  if (grid[0] > 0) read_positions(r, {});
}

void read_vit(ShapeReader& r, std::array<int64_t, 2> grid) {
  read_transformer(r);
  read_positions(r, grid);
  r.set_size("mlp_width", r.size("blocks.0.mlp.fc1.weight"));
  r.set("registers", r.size("reg_token", 1));
  for (const auto& [key, tensor] : {std::pair{"class_token", "cls_token"},
                                    {"patch_bias", "patch_embed.proj.bias"},
                                    {"qkv_bias", "blocks.0.attn.qkv.bias"},
                                    {"layer_scale", "blocks.0.ls1.gamma"},
                                    {"pre_norm", "norm_pre.weight"},
                                    {"norm_after_pool", "fc_norm.weight"}}) {
    r.set(key, r.has(tensor));
  }
  if (!r.has("cls_token") || r.has("fc_norm.weight")) r.set("pool", "mean");
  if (r.has("features.running_mean")) r.set_size("embedding", r.size("projection.weight"));
}

Architecture read_architecture(ShapeReader r, std::array<int64_t, 2> grid) {
  std::string type;
  if (r.has("conv_sep.layers.0.weight")) {
    type = "mobilefacenet";
    read_mobilefacenet(r);
  } else if (r.has("layer1.0.conv1.weight")) {
    type = r.has("layer1.0.prelu.weight") ? "iresnet" : "resnet";
    type == "iresnet" ? read_iresnet(r) : read_resnet(r);
  } else if (r.has("pos_embed") && r.has("feature.0.weight")) {
    type = "face_vit";
    read_transformer(r);
    r.set_size("embedding", r.size("feature.2.weight"));
  } else if (r.has("pos_embed") && r.has("patch_embed.proj.weight")) {
    type = "vit";
    read_vit(r, grid);
  }
  return {type, std::move(r.keys)};
}

}  // namespace

Architecture architecture_of(const TensorShapes& shapes, std::array<int64_t, 2> grid) {
  for (const char* mark : {"blocks.0.attn.qkv.weight", "layer1.0.conv1.weight", "conv_sep.layers.0.weight"}) {
    for (const std::string& prefix : prefixes_of(shapes, mark)) {
      if (Architecture found = read_architecture({shapes, prefix}, grid); !found.type.empty()) return found;
    }
  }
  return {};
}

std::string lacking_architecture(std::span<const std::string> names) {
  constexpr std::pair<const char*, const char*> marks[] = {{"conv_stem.", "EfficientNet or MobileNet"},
                                                           {".0.dwconv.", "ConvNeXt"},
                                                           {"stages.0.blocks.0.conv_dw.", "ConvNeXt"},
                                                           {"features.1.0.layer_scale", "ConvNeXt"},
                                                           {"denseblock1.", "DenseNet"},
                                                           {"downsample.reduction.", "Swin Transformer"},
                                                           {"relative_position_bias_table", "BEiT"},
                                                           {"dist_token", "distilled DeiT"},
                                                           {"distillation_token", "distilled DeiT"},
                                                           {"mlp.weights_in.", "ViT with SwiGLU"},
                                                           {"mlp.w12.", "ViT with SwiGLU"},
                                                           {"layer1.0.se.", "SE-ResNet"},
                                                           {"layer1.0.se_module.", "SE-ResNet"},
                                                           {"conv1.6.weight", "ResNet with a deep stem"}};
  for (const auto& [mark, architecture] : marks) {
    for (const std::string& name : names) {
      if (name.find(mark) != std::string::npos) return architecture;
    }
  }
  return "";
}

}  // namespace tessera
