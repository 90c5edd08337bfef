#include <algorithm>

#include <tessera/distributed/shards.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/train/checkpoint/saved_shards.h>

namespace tessera {
namespace {

int64_t rows_in(const SafetensorsFile& file, const std::string& name) {
  const auto entry = file.entries().find(name);
  return entry == file.entries().end() || entry->second.shape.empty() ? 0 : entry->second.shape[0];
}

}  // namespace

SavedShards::SavedShards(std::filesystem::path folder, const Manifest& manifest) : folder_(std::move(folder)) {
  for (const FileRecord& file : manifest.files) {
    if (file.is_shard()) files_.emplace_back(folder_ / file.name);
  }
}

bool SavedShards::has(const std::string& name) const {
  return !files_.empty() && files_.front().entries().contains(name);
}

int64_t SavedShards::rows(const std::string& name) const {
  int64_t total = 0;
  for (const SafetensorsFile& file : files_) total += rows_in(file, name);
  return total;
}

void SavedShards::read(const std::string& name, int64_t first, const Tensor& target) const {
  const int64_t end = first + target.size(0);
  require<InputError>(first >= 0 && end <= rows(name), "{}: its shards do not hold row {} of '{}'", folder_,
                      std::max(first, rows(name)), name);
  int64_t file_first = 0;
  for (const SafetensorsFile& file : files_) {
    const int64_t file_end = file_first + rows_in(file, name);
    const int64_t from = std::max(first, file_first);
    const int64_t to = std::min(end, file_end);
    if (from < to) file.read_rows_into(name, from - file_first, slice(target, 0, from - first, to - first));
    file_first = file_end;
  }
}

void SavedShards::read_share(const std::string& name, const Group& group, const Tensor& target) const {
  require<InputError>(has(name), "{}: its shards do not hold '{}'", folder_, name);
  if (std::ssize(files_) == group.size()) return files_[group.rank()].read_into(name, target);
  const ClassRange own = class_range(rows(name), group.size(), group.rank());
  require<InputError>(target.size(0) == own.count, "{}: the sharded '{}' needs {} rows, but its rank has {} of the {}",
                      folder_, name, target.size(0), own.count, rows(name));
  read(name, own.first, target);
}

}  // namespace tessera
