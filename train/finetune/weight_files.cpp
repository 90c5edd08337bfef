#include <set>

#include <tessera/ops/shape/shape.h>
#include <tessera/train/files/strings.h>
#include <tessera/train/finetune/hub.h>
#include <tessera/train/finetune/weight_files.h>

namespace tessera {
namespace {

SafetensorsFile open_weights(const std::filesystem::path& path) {
  try {
    return SafetensorsFile(path);
  } catch (const InputError& error) {
    const std::set<std::filesystem::path> of_pytorch{".pt", ".pth", ".bin", ".ckpt", ".tar"};
    if (!of_pytorch.contains(path.extension()) || !std::filesystem::is_regular_file(path)) throw;
    fail<InputError>("{}. Convert a PyTorch file with tools/convert_weights.py.", error.what());
  }
}

}  // namespace

WeightFiles::WeightFiles(const std::filesystem::path& named, const std::string& prefix) : path_(locate_weights(named)) {
  path_.extension() == ".json" ? add_shards() : add(path_);
  if (prefix.empty() || shapes_.empty()) return;
  const std::string example = shapes_.begin()->first;
  const std::string part = prefix.ends_with('.') ? prefix : prefix + '.';
  std::erase_if(shapes_, [&](const auto& entry) { return !entry.first.starts_with(part); });
  require<InputError>(!shapes_.empty(), "no name in '{}' begins with model.weights_prefix, '{}'. The first is {}.",
                      path_, part, excerpt(example));
}

void WeightFiles::add(const std::filesystem::path& path) {
  const auto file = std::make_shared<const SafetensorsFile>(open_weights(path));
  metadata_ = file->metadata();
  for (const auto& [name, entry] : file->entries()) {
    require<InputError>(files_.emplace(name, file).second, "{}: several of its shards hold {}", path_, excerpt(name));
    shapes_[name] = entry.shape;
  }
}

void WeightFiles::add_shards() {
  const config::Node index = read_json(path_);
  const config::Node* shard_of = index.find("weight_map");
  require<InputError>(shard_of != nullptr && shard_of->kind == config::Node::Kind::map,
                      "{}: is no index of shards, since it has no weight_map. Name the weights, or their folder.",
                      path_);
  std::set<std::string> opened;
  for (const config::Node& entry : shard_of->children) {
    require<InputError>(!entry.value.empty() && entry.value.find('/') == std::string::npos,
                        "{}: the shard of {} must be a file beside it", path_, excerpt(entry.name));
    if (opened.insert(entry.value).second) add(path_.parent_path() / entry.value);
    require<InputError>(shapes_.contains(entry.name), "{}: lists {} in {}, which lacks it", path_, excerpt(entry.name),
                        excerpt(entry.value));
  }
}

Tensor WeightFiles::read(const StoredTensor& stored) const {
  std::vector<Tensor> parts;
  for (const std::string& name : stored.parts) {
    parts.push_back(files_.at(name)->read(name));
    require<InputError>(parts.back().dtype() == parts.front().dtype(), "'{}' is {}, but '{}' is {}", name,
                        parts.back().dtype(), stored.parts.front(), parts.front().dtype());
  }
  return reshape(parts.size() == 1 ? parts.front() : concatenate(parts), stored.shape);
}

}  // namespace tessera
