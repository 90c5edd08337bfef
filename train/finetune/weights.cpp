#include <algorithm>
#include <set>

#include <tessera/core/log.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/reduce/reduce.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/finetune/parts.h>
#include <tessera/train/finetune/weights.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

SafetensorsFile open(const fs::path& path) {
  try {
    return SafetensorsFile(path);
  } catch (const InputError& error) {
    const std::set<fs::path> of_pytorch{".pt", ".pth", ".bin", ".ckpt", ".tar"};
    if (!of_pytorch.contains(path.extension()) || !fs::is_regular_file(path)) throw;
    fail<InputError>("{}. Convert a PyTorch file with tools/convert_weights.py.", error.what());
  }
}

/// What a wrapper put before the names: the prefix under which the file has the most tensors that fit.
std::string find_prefix(const SafetensorsFile& file, const TensorMap& state) {
  std::map<std::string, int64_t> fitting{{"", 0}};
  for (const auto& [name, entry] : file.entries()) {
    for (size_t start = 0; start < name.size(); start = std::min(name.find('.', start), name.size()) + 1) {
      const auto own = state.find(name.substr(start));
      if (own != state.end() && own->second.shape() == entry.shape) ++fitting[name.substr(0, start)];
    }
  }
  return std::ranges::max_element(fitting, {}, [](const auto& counted) { return counted.second; })->first;
}

/// "conv1." for "conv1.weight". Buffers belong to the backbone if their layer's parameters do.
std::string layer_of(const std::string& name) { return name.substr(0, name.rfind('.') + 1); }

std::set<std::string> backbone_layers(const nn::Module& network) {
  const std::vector<nn::Parameter> backbone = backbone_of(network);
  std::set<std::string> layers;
  for (const auto& [name, parameter] : network.named_parameters()) {
    if (holds(backbone, parameter)) layers.insert(layer_of(name));
  }
  return layers;
}

std::string first_few(const std::vector<std::string>& names) {
  constexpr size_t shown = 6;
  if (names.size() <= shown) return config::join(names);
  return text("{} and {} more", config::join({names.data(), shown}), names.size() - shown);
}

/// Sorts the names, and refuses a file that is for another network.
LoadedWeights match(const SafetensorsFile& file, const std::string& prefix, const nn::Module& network) {
  const TensorMap state = network.state();
  const std::set<std::string> backbone = backbone_layers(network);
  LoadedWeights report;
  int64_t needed = 0;
  int64_t found = 0;
  for (const auto& [name, tensor] : state) {
    const bool expected = backbone.contains(layer_of(name));
    needed += expected ? 1 : 0;
    const auto stored = file.entries().find(prefix + name);
    if (stored == file.entries().end()) {
      (expected ? report.missing : report.fresh).push_back(name);
    } else if (stored->second.shape != tensor.shape()) {
      report.misfits.push_back(text("{} ({} there, {} here)", name, stored->second.shape, tensor.shape()));
    } else {
      report.loaded.push_back(name);
      found += expected ? 1 : 0;
    }
  }
  for (const auto& [name, entry] : file.entries()) {
    const bool placed = name.starts_with(prefix) && state.contains(name.substr(prefix.size()));
    if (!placed && !name.ends_with("num_batches_tracked")) report.unused.push_back(name);
  }

  const auto example = [](std::string_view label, const std::vector<std::string>& names) {
    return names.empty() ? "" : text(" {} {}.", label, names.front());
  };
  require<InputError>(
      2 * found >= needed,
      "the file fits only {} of the {} tensors that {} needs.{}{}{} Choose the model that it was made for.", found,
      needed, network.describe(), example("It lacks", report.missing), example("It has", report.unused),
      example("It differs in", report.misfits));
  return report;
}

void log_report(const LoadedWeights& report, const fs::path& path) {
  log_info("Weights: {} tensors from {}", report.loaded.size(), path);
  if (!report.fresh.empty()) log_info("New, so they start afresh: {}", first_few(report.fresh));
  if (!report.unused.empty()) log_info("Unused in the file: {}", first_few(report.unused));
  if (!report.missing.empty()) {
    log_warning("missing from the file, so they start afresh: {}", first_few(report.missing));
  }
  if (!report.misfits.empty()) log_warning("of another shape, so they start afresh: {}", first_few(report.misfits));
}

LoadedWeights load(const nn::Module& network, const fs::path& path) {
  const SafetensorsFile file = open(path);
  const TensorMap state = network.state();
  const std::string prefix = find_prefix(file, state);
  LoadedWeights report = match(file, prefix, network);

  TensorMap values;  // all are checked before the network changes
  for (const std::string& name : report.loaded) {
    const Tensor stored = values[name] = file.read(prefix + name);
    if (!is_floating(state.at(name).dtype())) continue;
    require<InputError>(is_floating(stored.dtype()), "'{}' is {}, but quantised weights cannot be trained", name,
                        stored.dtype());
    require<InputError>(sum(!isfinite(stored)).item() == 0, "'{}' has values that are not finite", name);
  }
  for (const std::string& name : report.loaded) state.at(name).copy_from(values.at(name));
  for (const nn::Parameter& parameter : network.parameters()) parameter.compute_copy();
  log_report(report, path);
  return report;
}

}  // namespace

LoadedWeights load_weights(const nn::Module& network, const config::Path& weights) {
  std::error_code unreadable;  // which opening the file reports
  try {
    return load(network,
                fs::is_directory(weights.path, unreadable) ? weights.path / "model.safetensors" : weights.path);
  } catch (const InputError& fault) {
    weights.place.fail("{}", fault.what());
  }
}

}  // namespace tessera
