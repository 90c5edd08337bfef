#include <algorithm>
#include <optional>

#include <tessera/ops/shape/shape.h>
#include <tessera/train/finetune/names.h>

namespace tessera {
namespace {

/// The beginnings of two names for one tensor, in which '#' is a block's number.
struct NameRule {
  std::string theirs;
  std::string ours;
  int third = -1;     ///< If theirs is the query's, the key's or the value's part of ours: 0, 1 or 2.
  int lost_axes = 0;  ///< Leading axes of one element, which theirs lacks.
};

struct NameScheme {
  Naming naming;
  std::string their_mark;       ///< A tensor that shows that a file has these names.
  std::string our_mark;         ///< One that shows that they suit a network.
  std::vector<NameRule> rules;  ///< Of several for one of our tensors, the first is written.
  std::string prefix;           ///< Is written before the names.
};

using NameRules = std::vector<NameRule>;

/// Adds rules for the parts of the block `theirs`.
void add_block_rules(NameRules& rules, const std::string& theirs, const NameRules& parts) {
  for (const NameRule& part : parts) rules.push_back({theirs + part.theirs, "blocks.#." + part.ours, part.third});
}

/// Files have the first of the names for attention. Since version 5 of transformers, modules have the others.
NameRules transformers_vit_rules(const NameRules& parts) {
  NameRules rules{{"embeddings.cls_token", "cls_token"},
                  {"embeddings.register_tokens", "reg_token"},
                  {"embeddings.mask_token", "mask_token"},
                  {"embeddings.position_embeddings", "pos_embed"},
                  {"embeddings.patch_embeddings.projection.", "patch_embed.proj."},
                  {"layernorm.", "norm."}};
  for (const char* block : {"encoder.layer.#.", "layers.#."}) {
    add_block_rules(rules, block, parts);
    add_block_rules(rules, block,
                    {{"attention.attention.query.", "attn.qkv.", 0},
                     {"attention.attention.key.", "attn.qkv.", 1},
                     {"attention.attention.value.", "attn.qkv.", 2},
                     {"attention.output.dense.", "attn.proj."},
                     {"attention.q_proj.", "attn.qkv.", 0},
                     {"attention.k_proj.", "attn.qkv.", 1},
                     {"attention.v_proj.", "attn.qkv.", 2},
                     {"attention.o_proj.", "attn.proj."},
                     {"mlp.", "mlp."}});
  }
  return rules;
}

NameRules clip_rules() {
  NameRules rules{{.theirs = "embeddings.class_embedding", .ours = "cls_token", .lost_axes = 2},
                  {.theirs = "embeddings.position_embedding.weight", .ours = "pos_embed", .lost_axes = 1},
                  {"embeddings.patch_embedding.", "patch_embed.proj."},
                  {"pre_layrnorm.", "norm_pre."},  // so spelled there
                  {"post_layernorm.", "norm."}};
  add_block_rules(rules, "encoder.layers.#.",
                  {{"layer_norm1.", "norm1."},
                   {"layer_norm2.", "norm2."},
                   {"self_attn.q_proj.", "attn.qkv.", 0},
                   {"self_attn.k_proj.", "attn.qkv.", 1},
                   {"self_attn.v_proj.", "attn.qkv.", 2},
                   {"self_attn.out_proj.", "attn.proj."},
                   {"mlp.", "mlp."}});
  return rules;
}

NameRules transformers_resnet_rules() {
  NameRules rules;
  const auto add_unit = [&](const std::string& theirs, const std::string& conv, const std::string& norm) {
    rules.push_back({theirs + "convolution.", conv});
    rules.push_back({theirs + "normalization.", norm});
  };
  add_unit("embedder.embedder.", "conv1.", "bn1.");
  for (int stage = 0; stage < 4; ++stage) {
    const std::string theirs = text("encoder.stages.{}.layers.#.", stage);
    const std::string ours = text("layer{}.#.", stage + 1);
    add_unit(theirs + "shortcut.", ours + "downsample.0.", ours + "downsample.1.");
    for (int i = 0; i < 3; ++i) {
      add_unit(text("{}layer.{}.", theirs, i), text("{}conv{}.", ours, i + 1), text("{}bn{}.", ours, i + 1));
    }
  }
  return rules;
}

NameRules torchvision_vit_rules() {
  NameRules rules{{"class_token", "cls_token"},
                  {"encoder.pos_embedding", "pos_embed"},
                  {"conv_proj.", "patch_embed.proj."},
                  {"encoder.ln.", "norm."}};
  add_block_rules(rules, "encoder.layers.encoder_layer_#.",
                  {{"ln_1.", "norm1."},
                   {"ln_2.", "norm2."},
                   {"self_attention.in_proj_", "attn.qkv."},
                   {"self_attention.out_proj.", "attn.proj."},
                   {"mlp.0.", "mlp.fc1."},
                   {"mlp.3.", "mlp.fc2."},
                   {"mlp.linear_1.", "mlp.fc1."},
                   {"mlp.linear_2.", "mlp.fc2."}});
  return rules;
}

const std::vector<NameScheme>& name_schemes() {
  using enum Naming;
  constexpr char patches[] = "embeddings.patch_embeddings.projection.weight";
  static const std::vector<NameScheme> schemes{
      {transformers, "embeddings.patch_embedding.weight", "norm_pre.weight", clip_rules(), "vision_model."},
      {transformers, patches, "blocks.0.ls1.gamma",
       transformers_vit_rules({{"norm1.", "norm1."},
                               {"norm2.", "norm2."},
                               {"layer_scale1.lambda1", "ls1.gamma"},
                               {"layer_scale2.lambda1", "ls2.gamma"}})},
      {transformers, patches, "pos_embed",
       transformers_vit_rules({{"layernorm_before.", "norm1."},
                               {"layernorm_after.", "norm2."},
                               {"intermediate.dense.", "mlp.fc1."},
                               {"output.dense.", "mlp.fc2."}})},
      {transformers, "embedder.embedder.convolution.weight", "conv1.weight", transformers_resnet_rules()},
      {torchvision, "conv_proj.weight", "pos_embed", torchvision_vit_rules()}};
  return schemes;
}

/// `name` with `to` in place of its beginning `from`, if it has that.
std::optional<std::string> rewritten(std::string_view name, std::string_view from, std::string to) {
  if (const size_t mark = from.find('#'); mark != std::string_view::npos) {
    if (!name.starts_with(from.substr(0, mark))) return std::nullopt;
    const size_t end = std::min(name.find_first_not_of("0123456789", mark), name.size());
    to.replace(to.find('#'), 1, name.substr(mark, end - mark));
    name.remove_prefix(end);
    from.remove_prefix(mark + 1);
  }
  if (!name.starts_with(from)) return std::nullopt;
  return to.append(name.substr(from.size()));
}

/// Moves the tensors below `prefix` that a rule knows from `left` to `renamed`. Thirds arrive in their order.
void apply_rule(const NameRule& rule, const std::string& prefix, TensorShapes& left, RenamedTensors& renamed) {
  std::erase_if(left, [&](const auto& entry) {
    const auto& [name, shape] = entry;
    const auto ours =
        name.starts_with(prefix) ? rewritten(name.substr(prefix.size()), rule.theirs, rule.ours) : std::nullopt;
    if (!ours) return false;
    StoredTensor& tensor = renamed.tensors[prefix + *ours];
    if (tensor.parts.empty()) {
      tensor.shape = shape;
      tensor.shape.insert(tensor.shape.begin(), rule.lost_axes, 1);
    } else {
      const bool joins = std::ssize(tensor.parts) == rule.third && !shape.empty() &&
                         tensor.shape.size() == shape.size() &&
                         std::equal(shape.begin() + 1, shape.end(), tensor.shape.begin() + 1);
      if (!joins) return false;
      tensor.shape[0] += shape[0];
    }
    tensor.parts.push_back(name);
    return true;
  });
}

void write_renamed(const NameScheme& scheme, const std::string& name, const Tensor& tensor, TensorMap& renamed) {
  for (const NameRule& rule : scheme.rules) {
    const std::optional<std::string> theirs = rewritten(name, rule.ours, rule.theirs);
    if (!theirs) continue;
    const int64_t rows = tensor.size(0) / 3;
    renamed[scheme.prefix + *theirs] =
        rule.third >= 0 ? slice(tensor, 0, rule.third * rows, (rule.third + 1) * rows)
                        : reshape(tensor, {tensor.shape().begin() + rule.lost_axes, tensor.shape().end()});
    if (rule.third < 0 || rule.third == 2) return;
  }
  renamed[name] = tensor;
}

}  // namespace

std::vector<std::string> prefixes_of(const TensorShapes& shapes, std::string_view tail) {
  std::vector<std::string> prefixes;
  for (const auto& [name, shape] : shapes) {
    if (!name.ends_with(tail)) continue;
    std::string prefix = name.substr(0, name.size() - tail.size());
    if (prefix.empty() || prefix.back() == '.') prefixes.push_back(std::move(prefix));
  }
  std::ranges::sort(prefixes);
  return prefixes;
}

RenamedTensors with_own_names(const TensorShapes& stored) {
  constexpr size_t most_networks = 16;  // in one file, which bounds the work
  RenamedTensors renamed;
  TensorShapes left = stored;
  for (const NameScheme& scheme : name_schemes()) {
    std::vector<std::string> prefixes = prefixes_of(stored, scheme.their_mark);
    prefixes.resize(std::min(prefixes.size(), most_networks));
    for (const std::string& prefix : prefixes) {
      renamed.naming = scheme.naming;
      for (const NameRule& rule : scheme.rules) apply_rule(rule, prefix, left, renamed);
    }
  }
  for (const auto& [name, shape] : left) renamed.tensors.try_emplace(name, StoredTensor{{name}, shape});
  return renamed;
}

TensorMap with_names_of(Naming naming, const TensorMap& state) {
  const auto scheme = std::ranges::find_if(name_schemes(), [&](const NameScheme& candidate) {
    return candidate.naming == naming && state.contains(candidate.our_mark);
  });
  if (scheme == name_schemes().end()) return state;
  TensorMap renamed;
  for (const auto& [name, tensor] : state) write_renamed(*scheme, name, tensor, renamed);
  if (renamed.contains("encoder.layer.0.layer_scale1.lambda1")) {  // DINOv2 has one, which only its pretraining reads
    renamed["embeddings.mask_token"] = zeros({1, state.at("pos_embed").size(2)}, state.at("pos_embed").options());
  }
  return renamed;
}

}  // namespace tessera
