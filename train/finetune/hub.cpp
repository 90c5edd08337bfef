#include <cstdlib>
#include <optional>

#include <fnmatch.h>
#include <nlohmann/json.hpp>

#include <tessera/train/files/file.h>
#include <tessera/train/files/strings.h>
#include <tessera/train/files/text_file.h>
#include <tessera/train/finetune/hub.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr int64_t most_json_bytes = 64 << 20;

bool is_present(const fs::path& path) {
  std::error_code unreadable;  // which opening it reports
  return fs::status(path, unreadable).type() != fs::file_type::not_found;
}

/// Where huggingface_hub keeps its downloads.
fs::path hub_cache() {
  for (const auto& [variable, below] : {std::pair{"HF_HUB_CACHE", ""},
                                        {"HUGGINGFACE_HUB_CACHE", ""},
                                        {"HF_HOME", "hub"},
                                        {"XDG_CACHE_HOME", "huggingface/hub"},
                                        {"HOME", ".cache/huggingface/hub"}}) {
    const char* folder = std::getenv(variable);
    if (folder != nullptr && *folder != '\0') return fs::path(folder) / below;
  }
  return {};
}

std::optional<fs::path> weights_in(const fs::path& folder) {
  for (const char* name : {"model.safetensors", "model.safetensors.index.json"}) {
    if (is_present(folder / name)) return folder / name;
  }
  require<InputError>(!is_present(folder / "pytorch_model.bin"),
                      "'{}' has no model.safetensors. Make it from pytorch_model.bin with tools/convert_weights.py.",
                      folder);
  return std::nullopt;
}

fs::path weights_in_cache(const fs::path& name) {
  const fs::path model = hub_cache() / text("models--{}--{}", name.parent_path(), name.filename());
  std::optional<fs::path> found;
  if (is_present(model / "refs/main")) {
    const std::string commit = read_whole_file(model / "refs/main");
    found = weights_in(model / "snapshots" / commit.substr(0, commit.find_first_of(" \r\n")));
  }
  require<InputError>(found.has_value(),
                      "'{}' is no file or folder, and the Hugging Face cache in '{}' has no weights of that name. To "
                      "get them: hf download {}",
                      name, hub_cache(), name);
  return *found;
}

config::Node node_of(const nlohmann::json& json, int depth) {
  using Kind = config::Node::Kind;
  if (json.is_null() || depth < 0) return {};
  if (json.is_primitive()) return config::Node::scalar(json.is_string() ? json.get<std::string>() : json.dump());
  config::Node node{.kind = json.is_object() ? Kind::map : Kind::list};
  for (const auto& [key, value] : json.items()) node.children.emplace_back(node_of(value, depth - 1)).name = key;
  return node;
}

}  // namespace

bool is_hub_name(const fs::path& named) {
  const auto matches = [&](const char* pattern) { return fnmatch(pattern, named.c_str(), FNM_EXTMATCH) == 0; };
  return !is_present(named) && matches("[[:alnum:]]*([[:alnum:]_.-])/[[:alnum:]]*([[:alnum:]_.-])") &&
         !matches("*.@(safetensors|json|pt|pth|bin|ckpt|tar)");
}

fs::path locate_weights(const fs::path& named) {
  if (is_hub_name(named)) return weights_in_cache(named);
  if (std::error_code unreadable; !fs::is_directory(named, unreadable)) return named;
  const std::optional<fs::path> found = weights_in(named);
  require<InputError>(found.has_value(),
                      "the folder '{}' has neither model.safetensors nor model.safetensors.index.json. Name the file.",
                      named);
  return *found;
}

config::Node read_json(const fs::path& path) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  require<InputError>(!error, "{}: cannot read it: {}", path, error.message());
  require<InputError>(bytes <= most_json_bytes, "{}: is larger than the limit of {}", path,
                      format_bytes(most_json_bytes));
  try {
    const auto json = nlohmann::json::parse(TextFile(path).content(), nullptr, true, /*ignore_comments=*/true);
    require<InputError>(json.is_object(), "{}: is not a JSON object", path);
    return node_of(json, 4);
  } catch (const nlohmann::json::exception& fault) {
    const std::string_view cause = fault.what();
    fail<InputError>("{}: is not JSON: {}", path, cause.substr(cause.find(' ') + 1, 200));
  }
}

}  // namespace tessera
