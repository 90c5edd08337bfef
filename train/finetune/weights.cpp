#include <algorithm>
#include <set>

#include <tessera/core/log.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/files/strings.h>
#include <tessera/train/finetune/description.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/finetune/weights.h>

namespace tessera {
namespace {

using StoredTensors = std::map<std::string, StoredTensor>;

/// A way to read a file's names.
struct NameFit {
  StoredTensors tensors;
  std::vector<std::string> prefixes;  ///< What a wrapper put before the names: those under which the most tensors fit.
  int64_t fitting = 0;
};

NameFit fit_names(StoredTensors tensors, const TensorMap& state) {
  std::map<std::string, int64_t> counts{{"", 0}};
  for (const auto& [name, stored] : tensors) {
    for (size_t start = 0; start < name.size(); start = std::min(name.find('.', start), name.size()) + 1) {
      const auto own = state.find(name.substr(start));
      if (own != state.end() && own->second.shape() == stored.shape) ++counts[name.substr(0, start)];
    }
  }
  NameFit fit{.tensors = std::move(tensors)};
  for (const auto& [prefix, count] : counts) fit.fitting = std::max(fit.fitting, count);
  for (const auto& [prefix, count] : counts) {
    if (count == fit.fitting) fit.prefixes.push_back(prefix);
  }
  return fit;
}

/// With our names, unless the network is a program's own that has the file's.
NameFit best_fit(const WeightFiles& files, const TensorMap& state) {
  StoredTensors as_stored;
  for (const auto& [name, shape] : files.shapes()) as_stored[name] = {{name}, shape};
  NameFit plain = fit_names(std::move(as_stored), state);
  NameFit renamed = fit_names(with_own_names(files.shapes()).tensors, state);
  return plain.fitting > renamed.fitting ? std::move(plain) : std::move(renamed);
}

/// "conv1." for "conv1.weight". Buffers belong to the backbone if their layer's parameters do.
std::string layer_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

/// "blocks" for "blocks.3.norm1.bias", and "layer" for the stages "layer1" and onwards.
std::string part_of(const std::string& name) {
  const std::string part = name.substr(0, name.find('.'));
  return part.starts_with("layer") && is_numeral(part.substr(5)) ? "layer" : part;
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t shown = 6;
  if (names.size() <= shown) return config::join(names);
  return text("{} and {} more", config::join({names.data(), shown}), names.size() - shown);
}

class WeightsLoader {
 public:
  WeightsLoader(const nn::Module& network, const std::filesystem::path& named, const LoadOptions& options)
      : network_(network),
        options_(options),
        files_(named, options.prefix),
        description_(describe_weights(files_)),
        state_(network.state()),
        fit_(best_fit(files_, state_)),
        prefix_(fit_.prefixes.front()) {
    const std::vector<nn::Parameter> backbone = backbone_of(network);
    for (const auto& [name, parameter] : network.named_parameters()) {
      if (!holds(backbone, parameter)) continue;
      backbone_layers_.insert(layer_of(name));
      backbone_parts_.insert(part_of(name));
    }
  }

  LoadedWeights run() {
    match();
    find_unused();
    require_half();
    const std::string mismatch = other_architecture();
    if (options_.exact) require_exact(mismatch);
    copy();
    log_report();
    if (!mismatch.empty()) log_warning("{}", mismatch);
    return report_;
  }

 private:
  bool in_backbone(const std::string& name) const { return backbone_layers_.contains(layer_of(name)); }

  void match() {
    for (const auto& [name, tensor] : state_) {
      const auto stored = fit_.tensors.find(prefix_ + name);
      if (stored == fit_.tensors.end()) {
        (in_backbone(name) ? report_.missing : report_.fresh).push_back(name);
      } else if (stored->second.shape != tensor.shape()) {
        report_.misfits.push_back(text("{} ({} there, {} here)", name, stored->second.shape, tensor.shape()));
      } else {
        report_.loaded.push_back(name);
      }
    }
  }

  /// A classifier or a neck may have any name. So a tensor is the backbone's if it lies in a part of ours, or in one
  /// that only a backbone has.
  bool belongs_to_backbone(const std::string& name) const {
    static const std::set<std::string> of_vits{"cls_token", "reg_token", "register_tokens", "dist_token",
                                               "norm_pre",  "norm",      "fc_norm",         "embeddings"};
    const std::string part = part_of(name);
    if (name.ends_with("position_ids") || name == "mask_token") return false;
    const bool of_renamed_block = part == "encoder" && description_.model.keys.contains("names");
    return backbone_parts_.contains(part) || of_renamed_block ||
           (state_.contains("pos_embed") && of_vits.contains(part));
  }

  void find_unused() {
    for (const auto& [name, stored] : fit_.tensors) {
      const bool below = name.starts_with(prefix_);
      if ((below && state_.contains(name.substr(prefix_.size()))) || name.ends_with("num_batches_tracked")) continue;
      report_.unused.push_back(stored.parts.front());
      if (below && belongs_to_backbone(name.substr(prefix_.size()))) report_.dropped.push_back(stored.parts.front());
    }
  }

  /// The file's architecture, if it is one that we lack. `strange` are the tensors that may show that.
  std::string lacking(const std::vector<std::string>& strange) const {
    std::string by_tensors = lacking_architecture(strange);
    if (!description_.is_lacking) return by_tensors;
    return by_tensors.empty() ? excerpt(description_.name) : text("{} ({})", by_tensors, excerpt(description_.name));
  }

  /// " Set ...", with the keys in which the file differs from the network; empty if there are none.
  std::string fitting_settings() const {
    TensorShapes shapes;
    for (const auto& [name, tensor] : state_) shapes[name] = tensor.shape();
    const Architecture ours = architecture_of(shapes);
    const Architecture& theirs = description_.model;
    if (theirs.type.empty() || ours.type.empty()) return "";
    if (theirs.type != ours.type) return text(" Set model.type={}.", theirs.type);
    std::string settings;
    for (const auto& [key, value] : ours.keys) {
      const auto other = theirs.keys.find(key);
      if (other == theirs.keys.end() || other->second == value) continue;
      std::string word = text("model.{}={}", key, other->second);
      std::erase(word, ' ');
      settings += " " + word;
    }
    return settings.empty() ? "" : text(" Set{}.", settings);
  }

  void require_half() const {
    const auto needed = std::ranges::count_if(state_, [&](const auto& own) { return in_backbone(own.first); });
    const auto found =
        std::ranges::count_if(report_.loaded, [&](const std::string& name) { return in_backbone(name); });
    if (2 * found >= needed) return;
    const std::string architecture = lacking(report_.unused);
    require<InputError>(architecture.empty(), "'{}' holds the architecture {}, which Tessera lacks", files_.path(),
                        architecture);
    const auto example = [](std::string_view label, const std::vector<std::string>& names) {
      return names.empty() ? "" : text(" {} {}.", label, names.front());
    };
    const std::string settings = fitting_settings();
    // Of a network that we know, the first unused tensor is only its classifier's.
    const std::string stranger = example("It has", description_.model.type.empty() ? report_.unused : report_.dropped);
    fail<InputError>("the file fits only {} of the {} tensors that {} needs.{}{}{}{}", found, needed,
                     network_.describe(), example("It lacks", report_.missing), stranger,
                     example("It differs in", report_.misfits),
                     settings.empty() ? " Choose the model that it was made for." : settings);
  }

  /// Why the network does not compute what the weights were trained for; empty if it does.
  std::string other_architecture() const {
    static const std::set<std::string> built_in{"resnet", "deep_ten", "vit"};
    if (report_.dropped.empty() && !(description_.is_lacking && built_in.contains(options_.model_type))) return "";
    const std::string architecture = lacking(report_.dropped);
    const std::string left =
        report_.dropped.empty() ? "" : text(" The model has no place for {}.", first_few(report_.dropped));
    if (architecture.empty())
      return text("'{}' holds another architecture.{}{}", files_.path(), left, fitting_settings());
    return text("'{}' holds the architecture {}, which Tessera lacks.{}", files_.path(), architecture, left);
  }

  void require_exact(const std::string& mismatch) const {
    require<InputError>(mismatch.empty(), "{}", mismatch);
    std::vector<std::string> fresh = report_.fresh;
    std::erase(fresh, "pool.p");  // which starts at the config's value
    for (const std::vector<std::string>& left : {report_.misfits, report_.missing, fresh}) {
      if (left.empty()) continue;
      std::string advice = fitting_settings();
      if (left == fresh && (options_.model_type == "resnet" || options_.model_type == "vit")) {
        advice = " Set model.embedding=0 to use the backbone alone.";
      }
      fail<InputError>("'{}' does not fill {}, which would stay random.{}", files_.path(), left.front(),
                       advice.empty() ? " Describe the model that it was made for, or train first." : advice);
    }
  }

  void copy() const {
    TensorMap values;  // all are checked before the network changes
    for (const std::string& name : report_.loaded) {
      const Tensor stored = values[name] = files_.read(fit_.tensors.at(prefix_ + name));
      if (!is_floating(state_.at(name).dtype())) continue;
      require<InputError>(is_floating(stored.dtype()), "'{}' is {}, but quantised weights cannot be trained", name,
                          stored.dtype());
      require<InputError>(sum(!isfinite(stored)).item() == 0, "'{}' has values that are not finite", name);
    }
    for (const std::string& name : report_.loaded) state_.at(name).copy_from(values.at(name));
    for (const nn::Parameter& parameter : network_.parameters()) parameter.compute_copy();
  }

  void log_report() const {
    log_info("Weights: {} tensors from {}", report_.loaded.size(), files_.path());
    if (fit_.prefixes.size() > 1) {
      log_warning("the weights fit equally under '{}' and '{}', and the first is taken. model.weights_prefix chooses.",
                  fit_.prefixes[0], fit_.prefixes[1]);
    }
    if (!report_.fresh.empty()) log_info("New, so they start afresh: {}", first_few(report_.fresh));
    if (!report_.unused.empty()) log_info("Unused in the file: {}", first_few(report_.unused));
    for (const auto& [names, cause] :
         {std::pair{&report_.missing, "missing from the file"}, {&report_.misfits, "of another shape"}}) {
      if (names->empty()) continue;
      const std::string settings = fitting_settings();
      log_warning("{}, so they start afresh: {}{}{}", cause, first_few(*names), settings.empty() ? "" : ".", settings);
    }
  }

  const nn::Module& network_;
  const LoadOptions& options_;
  WeightFiles files_;
  WeightsDescription description_;
  TensorMap state_;
  NameFit fit_;
  std::string prefix_;
  std::set<std::string> backbone_layers_;
  std::set<std::string> backbone_parts_;
  LoadedWeights report_;
};

}  // namespace

LoadedWeights load_weights(const nn::Module& network, const config::Path& weights, const LoadOptions& options) {
  try {
    return WeightsLoader(network, weights.path, options).run();
  } catch (const InputError& fault) {
    weights.place.fail("{}", fault.what());
  }
}

}  // namespace tessera
