#include <algorithm>

#include <fmt/ranges.h>

#include <tessera/core/log.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/inference/provenance.h>
#include <tessera/train/inference/saved_run.h>

namespace tessera {
namespace {

std::string hash_of_weights(const nn::Module& network) {
  Fingerprint fingerprint;
  const TrainingState state = training_state(network);
  for (const TensorMap& tensors : {state.model, state.shard}) {
    for (const auto& [name, tensor] : tensors) {
      if (!is_floating(tensor.dtype())) continue;
      const std::vector<float> values = tensor.to_vector<float>();
      fingerprint.add(extend_crc32(0, {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)}));
    }
  }
  return text("{:016x}", fingerprint.value());
}

bool shapes_embeddings(const std::string& key) {
  if (key == "data.batch_size") return false;
  if (key.starts_with("data.")) return !key.starts_with("data.train");
  constexpr std::string_view of_training[] = {"drop", "freeze", "sync_bn", "mask", "_init", "stochastic"};
  return key.starts_with("model.") &&
         std::ranges::none_of(of_training, [&](std::string_view word) { return key.find(word) != std::string::npos; });
}

/// One value may stand for all.
template <class T>
std::string shortest_form(const std::vector<T>& values) {
  const bool all_equal = std::ranges::count(values, values.front()) == std::ssize(values);
  return all_equal ? text("{}", values.front()) : fmt::format("[{}]", fmt::join(values, ", "));
}

}  // namespace

Provenance provenance_of(const SavedRun& run, bool flip) {
  const RunConfig& config = run.config();
  config::Recipe settings = config::recipe_of(config.resolved);
  std::erase_if(settings, [](const auto& setting) { return !shapes_embeddings(setting.first); });
  const DataOptions& data = config.data.shared;
  if (data.scaled_decoding == ScaledDecoding::training) settings["data.scaled_decoding"] = "never";  // as it is here
  settings["data.size"] = shortest_form(data.size);
  settings["data.mean"] = shortest_form(data.mean);
  settings["data.std"] = shortest_form(data.std);
  settings["data.background"] = shortest_form(data.background);
  return {run.step() > 0 ? config.output.path : config.model.weights.path, run.step(), hash_of_weights(run.network()),
          std::move(settings), flip};
}

void require_comparable(const std::filesystem::path& file, const std::optional<Provenance>& saved,
                        const Provenance& expected) {
  if (!saved) return log_info("{} has no record of what made it, so it is taken on trust", file);
  const auto maker = [](const Provenance& one) {
    return one.step > 0 ? text("'{}' at step {}", one.run, one.step) : text("'{}'", one.run);
  };
  const bool is_of_other_step = saved->run == expected.run && saved->step != expected.step && saved->step > 0;
  require<InputError>(saved->weights == expected.weights,
                      "{}: it was made by {}, whose weights are not those of {}. Embed its images again{}.", file,
                      maker(*saved), maker(expected),
                      is_of_other_step ? text(", or use --checkpoint {}", saved->step) : "");
  if (const auto changes = config::changes(saved->settings, expected.settings); !changes.empty()) {
    const auto& [key, before, after] = changes.front();
    fail<InputError>("{}: it was made with {} {}, and not {}. Embed its images again.", file, key, before, after);
  }
  if (saved->flip != expected.flip) {
    log_warning("{} was made {} --flip, unlike what it is compared with", file, saved->flip ? "with" : "without");
  }
}

}  // namespace tessera
