#include <algorithm>

#include <fnmatch.h>

#include <tessera/train/config/yaml.h>
#include <tessera/train/files/strings.h>
#include <tessera/train/finetune/description.h>
#include <tessera/train/finetune/hub.h>

namespace tessera {
namespace {

using config::Node;

constexpr char options_entry[] = "model_options";

/// First the keys that no shape tells.
constexpr std::string_view decided_keys[] = {"heads",
                                             "activation",
                                             "eps",
                                             "resampling",
                                             "grid",
                                             "pool",
                                             "gem_p",
                                             "learn_gem_p",
                                             "last_stride",
                                             "names",
                                             "layers",
                                             "width",
                                             "depth",
                                             "patch",
                                             "mlp_width",
                                             "registers",
                                             "class_token",
                                             "prefix_positions",
                                             "patch_bias",
                                             "qkv_bias",
                                             "layer_scale",
                                             "pre_norm",
                                             "norm_after_pool",
                                             "blocks",
                                             "scale",
                                             "embedding"};
constexpr std::span unseen_keys = std::span(decided_keys).first(9);

/// The entry at a path of keys, or a null node.
const Node& entry_at(const Node& root, std::initializer_list<std::string_view> path) {
  static const Node none;
  const Node* node = &root;
  for (const std::string_view key : path) node = node != nullptr ? node->find(key) : nullptr;
  return node != nullptr ? *node : none;
}

void note_setting(Settings& settings, std::string_view key, const Node& value) {
  if (!value.is_null()) settings[std::string(key)] = config::to_yaml(value);
}

bool fits_pattern(const std::string& name, const char* pattern) {
  return name.size() < 80 && fnmatch(pattern, name.c_str(), FNM_EXTMATCH) == 0;
}

/// A null node if there is no such file. Beside weights that are not named as a hub's, it may be anyone's.
Node json_beside(const WeightFiles& files, const char* name) {
  const std::filesystem::path path = files.path().parent_path() / name;
  if (std::error_code absent; !std::filesystem::exists(path, absent)) return {};
  try {
    return read_json(path);
  } catch (const InputError&) {
    if (files.path().filename().string().starts_with("model.")) throw;
    return {};
  }
}

/// From one side or two, each over `patch`; zeros if they are not numbers.
std::array<int64_t, 2> grid_of(const Node& size, int64_t patch) {
  const auto side = [&](const Node& pixels) { return patch > 0 ? to_integer(pixels.value).value_or(0) / patch : 0; };
  if (size.children.size() < 2) return {side(size), side(size)};
  return {side(size.children.end()[-2]), side(size.children.back())};
}

int64_t integer_setting(const Settings& settings, const std::string& key) {
  return settings.contains(key) ? to_integer(settings.at(key)).value_or(0) : 0;
}

bool is_our_activation(const std::string& name, bool of_vit) {
  return fits_pattern(name, of_vit ? "@(gelu|quick_gelu|relu6)" : "relu");
}

/// Whether we compute what one of timm's arguments asks for: the shapes show it, it is read, it is off, or it matters
/// only to timm's own training.
bool is_understood(const Node& argument, bool of_vit) {
  if (argument.is_null() || argument.value == "false") return true;
  if (argument.name == "act_layer") return is_our_activation(argument.value, of_vit);
  return fits_pattern(
      text("{}={}", argument.name, argument.value),
      "@(@(img_size|patch_size|in_chans|embed_dim|depth|num_heads|mlp_ratio|qkv_bias|init_values|layers|"
      "class_token|reg_tokens|no_embed_class|pre_norm|fc_norm|num_classes|dynamic_img_size|"
      "*drop*_rate|*init*)=*|global_pool=?(avg|token)|"
      "output_stride=32)");
}

class Describer {
 public:
  explicit Describer(const WeightFiles& files) : files_(files) {
    const RenamedTensors renamed = with_own_names(files.shapes());
    naming_ = renamed.naming;
    for (const auto& [name, tensor] : renamed.tensors) shapes_[name] = tensor.shape;
    found_.model = architecture_of(shapes_);
  }

  WeightsDescription run() {
    if (naming_ != Naming::own) keys()["names"] = naming_ == Naming::transformers ? "transformers" : "torchvision";
    if (is_vit()) assume_usual_vit();
    if (files_.metadata().contains("input_shape")) {
      read_export();
    } else {
      const Node config = json_beside(files_, "config.json");
      if (!entry_at(config, {"architecture"}).value.empty()) read_timm(config);
      if (!entry_at(config, {"model_type"}).value.empty()) read_transformers(config);
      read_preprocessor(json_beside(files_, "preprocessor_config.json"));
    }
    return found_;
  }

 private:
  Settings& keys() { return found_.model.keys; }
  bool is_vit() const { return found_.model.type == "vit"; }
  bool is_set(const std::string& key) { return keys().contains(key) && keys().at(key) == "true"; }

  void lack(std::string_view what) {
    found_.name += text(" with {}", what);
    found_.is_lacking = true;
  }

  void assume_usual_vit() {
    const int64_t width = integer_setting(keys(), "width");
    const bool has_16 = width == 1152 || width == 1280 || width == 1408 || width == 1664;  // SO400M, H, g and G
    keys()["heads"] = std::to_string(has_16 ? 16 : width % 64 == 0 ? std::max<int64_t>(width / 64, 1) : 1);
    const bool of_transformers = naming_ == Naming::transformers;
    keys()["activation"] = of_transformers && is_set("pre_norm") ? "quick_gelu" : "gelu";
    keys()["eps"] = is_set("pre_norm") ? "1e-5" : of_transformers && !is_set("layer_scale") ? "1e-12" : "1e-6";
    keys()["resampling"] = naming_ == Naming::torchvision                                 ? "aligned_corners"
                           : of_transformers && integer_setting(keys(), "registers") == 0 ? "bicubic"
                                                                                          : "antialiased";
  }

  void use_grid(std::array<int64_t, 2> grid) {
    const Settings shaped = architecture_of(shapes_, grid).keys;
    for (const char* key : {"grid", "prefix_positions"}) {
      if (shaped.contains(key)) keys()[key] = shaped.at(key);
    }
  }

  void read_export() {
    const Metadata& metadata = files_.metadata();
    for (const char* key : {"mean", "std"}) {
      if (metadata.contains(key)) found_.data[key] = metadata.at(key);
    }
    if (!metadata.contains(options_entry)) return;
    const Node options =
        config::parse_yaml(metadata.at(options_entry), {.source = files_.path(), .key = options_entry});
    for (const std::string_view key : unseen_keys) note_setting(keys(), key, entry_at(options, {key}));
    use_grid(grid_of(entry_at(options, {"grid"}), 1));
    found_.is_stated = is_vit();
  }

  /// Its config.json gives little more than a name, which stands for a function in timm.
  void read_timm(const Node& config) {
    const std::string name = found_.name = entry_at(config, {"architecture"}).value;
    const Node& pretrained = config.find("pretrained_cfg") != nullptr ? *config.find("pretrained_cfg") : config;
    found_.is_stated = true;
    found_.is_lacking = !fits_pattern(name,
                                      "@(resnet@(18|34|50|101|152)|flexivit_+([a-z])|"
                                      "@(vit|deit|deit3)_+([a-z0-9])_patch+([0-9])*(_@(plus|clip|quickgelu|gap|reg[0-9]"
                                      "|dinov2|miil|36x1|+([0-9]))))");
    for (const char* key : {"mean", "std"}) note_setting(found_.data, key, entry_at(pretrained, {key}));
    for (const Node& argument : entry_at(config, {"model_args"}).children) {
      if (!is_understood(argument, is_vit())) lack(text("{}={}", argument.name, config::to_yaml(argument)));
    }
    if (const Node& pool = entry_at(config, {"global_pool"}); !found_.is_lacking && !is_understood(pool, is_vit())) {
      lack("global_pool=" + pool.value);
    }
    if (!is_vit()) return;

    const Node& size = entry_at(config, {"model_args", "img_size"});
    use_grid(grid_of(size.is_null() ? entry_at(pretrained, {"input_size"}) : size, integer_setting(keys(), "patch")));
    keys()["eps"] = fits_pattern(name, "*_clip_*") ? "1e-5" : "1e-6";
    if (fits_pattern(name, "*_quickgelu_*")) keys()["activation"] = "quick_gelu";
    if (name == "vit_base_patch16_gap_224") keys()["heads"] = "16";
    note_setting(keys(), "heads", entry_at(config, {"model_args", "num_heads"}));
    note_setting(keys(), "activation", entry_at(config, {"model_args", "act_layer"}));
    for (const Node* pool : {&entry_at(config, {"global_pool"}), &entry_at(config, {"model_args", "global_pool"})}) {
      if (pool->value == "avg") keys()["pool"] = "mean";
      if (pool->value == "token" && is_set("class_token")) keys()["pool"] = "token";
    }
  }

  void read_transformers(const Node& whole) {
    const Node* tower = &whole;
    for (const char* part : {"vision_config", "encoder", "backbone_config"}) {
      if (entry_at(whole, {part}).kind == Node::Kind::map) tower = whole.find(part);
    }
    const auto value = [&](std::string_view key) { return entry_at(*tower, {key}).value; };
    found_.name = value("model_type").empty() ? entry_at(whole, {"model_type"}).value : value("model_type");
    found_.is_stated = true;
    if (naming_ != Naming::transformers) {  // a backbone of timm's inside one of their models, or none of ours
      found_.is_lacking = found_.model.type.empty();
      return;
    }
    found_.is_lacking =
        !fits_pattern(found_.name, "@(vit?(_mae|_msn)|dinov2?(_with_registers)|clip?(_vision_model)|resnet)");
    const std::string activation = value("hidden_act");
    if (!activation.empty() && !is_our_activation(activation, is_vit())) {
      lack(activation);
    } else if (is_vit()) {
      note_setting(keys(), "activation", entry_at(*tower, {"hidden_act"}));
    }
    for (const char* option : {"use_swiglu_ffn", "downsample_in_bottleneck", "downsample_in_first_stage"}) {
      if (value(option) == "true") lack(option);
    }
    if (!is_vit()) return;

    keys()["heads"] = "12";  // which config.json may leave out, as the default
    note_setting(keys(), "heads", entry_at(*tower, {"num_attention_heads"}));
    note_setting(keys(), "eps", entry_at(*tower, {"layer_norm_eps"}));
    if (found_.name == "dinov2_with_registers") keys()["resampling"] = "antialiased";
    use_grid(grid_of(entry_at(*tower, {"image_size"}), integer_setting(keys(), "patch")));
  }

  void read_preprocessor(const Node& config) {
    note_setting(found_.data, "mean", entry_at(config, {"image_mean"}));
    note_setting(found_.data, "std", entry_at(config, {"image_std"}));
    if (entry_at(config, {"do_normalize"}).value == "false") found_.data = {{"mean", "0"}, {"std", "1"}};
  }

  const WeightFiles& files_;
  Naming naming_;
  TensorShapes shapes_;
  WeightsDescription found_;
};

}  // namespace

WeightsDescription describe_weights(const WeightFiles& files) { return Describer(files).run(); }

std::span<const std::string_view> keys_that_weights_decide() { return decided_keys; }

Metadata describe_for_export(const config::Node& model, const Shape& input) {
  const std::string& type = entry_at(model, {config::type_key}).value;
  if (type != "vit" && type != "face_vit" && type != "resnet") return {};
  Settings settings;
  for (const std::string_view key : unseen_keys) note_setting(settings, key, entry_at(model, {key}));
  if (type == "vit") {  // where the config leaves them open
    const int64_t patch = to_integer(entry_at(model, {"patch"}).value).value();
    settings.try_emplace("grid", to_string(Shape{input.at(1) / patch, input.at(2) / patch}));
  }
  std::string entries;
  for (const auto& [key, value] : settings) {
    const bool is_text = key == "activation" || key == "resampling" || key == "pool";
    entries += text("{0}\"{1}\": {2}{3}{2}", entries.empty() ? "" : ", ", key, is_text ? "\"" : "", value);
  }
  return {{options_entry, "{" + entries + "}"}};
}

}  // namespace tessera
