#include <algorithm>
#include <charconv>
#include <set>

#include <tessera/distributed/collectively.h>
#include <tessera/distributed/shards.h>
#include <tessera/nn/classifier.h>
#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/checkpoint/saved_shards.h>
#include <tessera/train/files/file.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr char manifest_file[] = "manifest.json";
constexpr char model_file[] = "model.safetensors";
constexpr char optimizer_file[] = "optimizer.safetensors";
constexpr char names_file[] = "classes.txt";
constexpr char vocabulary_file[] = "vocabulary.txt";
constexpr char empty_classes_file[] = "empty_classes.safetensors";
constexpr int64_t max_manifest_bytes = 64 << 20;

std::string shard_file(int64_t rank) { return text("shard-{}.safetensors", rank); }

bool is_shard_file(std::string_view name) {
  uint32_t rank = 0;
  std::from_chars(name.begin() + (name.find('-') + 1), name.end(), rank);
  return name == shard_file(rank);
}

bool serves_class_rows(const FileRecord& file) { return file.is_shard() || file.name == empty_classes_file; }

using Writer = std::function<void(std::string_view)>;

FileRecord write_file(const fs::path& path, const std::function<void(const Writer&)>& produce) {
  FileRecord record{.name = path.filename()};
  const File file(path, File::Mode::replace);
  produce([&](std::string_view bytes) {
    file.write(bytes);
    record.bytes += std::ssize(bytes);
    record.crc32 = extend_crc32(record.crc32, bytes);
  });
  file.sync();
  return record;
}

FileRecord write_tensors(const fs::path& path, const TensorMap& tensors) {
  return write_file(path, [&](const Writer& write) {
    write_safetensors([&](std::span<const char> bytes) { write({bytes.data(), bytes.size()}); }, tensors);
  });
}

Tensor to_tensor(const std::vector<LabelRange>& ranges) {
  std::vector<int64_t> bounds;
  for (const auto [first, end] : ranges) bounds.insert(bounds.end(), {first, end});
  return from_values(bounds, {std::ssize(ranges), 2});
}

int64_t size_of_file(const fs::path& path) {
  std::error_code error;
  const auto bytes = static_cast<int64_t>(fs::file_size(path, error));
  require<DamagedCheckpoint>(!error, "{}: cannot open it: {}", path, error.message());
  return bytes;
}

void verify(const fs::path& path, const FileRecord& record) {
  const int64_t bytes = size_of_file(path);
  require<DamagedCheckpoint>(bytes == record.bytes, "{}: it has {} bytes, but {} were written", path, bytes,
                             record.bytes);
  const File file(path, File::Mode::read);
  std::vector<char> buffer(1 << 20);
  uint32_t crc = 0;
  while (const size_t count = file.read(buffer)) crc = extend_crc32(crc, {buffer.data(), count});
  require<DamagedCheckpoint>(crc == record.crc32, "{}: it does not match its checksum", path);
}

/// Weights are loaded without a run's counters, and with the statistics of its margins only if both heads have them.
enum class Loading { everything, weights };

void load_tensors(const fs::path& path, const TensorMap& tensors, Loading loading = Loading::everything) {
  if (tensors.empty()) return;
  const SafetensorsFile file(path);
  for (const auto& [name, tensor] : tensors) {
    const bool spare =
        !is_floating(tensor.dtype()) || (nn::is_margin_statistic(name) && !file.entries().contains(name));
    if (loading == Loading::everything || !spare) file.read_into(name, tensor);
  }
  for (const auto& [name, entry] : file.entries()) {
    const bool skipped = loading == Loading::weights && (entry.type.starts_with('I') || nn::is_margin_statistic(name));
    require<InputError>(skipped || tensors.contains(name), "{}: the configured model has no place for '{}'", path,
                        name);
  }
}

}  // namespace

int64_t TrainingState::bytes(int ranks) const {
  const auto bytes_of = [](const TensorMap& tensors) {
    int64_t total = 0;
    for (const auto& [name, tensor] : tensors) total += tensor.nbytes();
    return total;
  };
  return bytes_of(model) + bytes_of(optimizer) + ranks * bytes_of(shard);
}

TrainingState training_state(const nn::Module& module, const TensorMap& optimizer_state) {
  std::set<std::string> sharded;
  for (const auto& [name, parameter] : module.named_parameters()) {
    if (parameter.options().sharded) sharded.insert(name);
  }
  TrainingState state;
  for (const auto& [name, tensor] : module.state()) (sharded.contains(name) ? state.shard : state.model)[name] = tensor;
  for (const auto& [name, tensor] : optimizer_state) {
    const bool is_sharded = sharded.contains(name.substr(0, name.rfind('.'))) && !name.ends_with(".steps");
    (is_sharded ? state.shard : state.optimizer)[name] = tensor;
  }
  return state;
}

FileRecord write_shard(const fs::path& folder, const TensorMap& shard, int64_t classes, const Group& group) {
  const ClassRange own = classes >= group.size() ? class_range(classes, group.size(), group.rank()) : ClassRange{};
  FileRecord record = write_tensors(folder / shard_file(group.rank()), shard);
  record.first_class = own.first;
  record.end_class = own.first + own.count;
  return record;
}

std::vector<FileRecord> gather_shard_records(const FileRecord& own, const Group& group) {
  const Tensor all = group.all_gather(from_values<int64_t>({own.bytes, own.crc32, own.first_class, own.end_class}));
  std::vector<FileRecord> records;
  for (int rank = 0; rank < group.size(); ++rank) {
    const int64_t* fields = all.data<int64_t>() + 4 * rank;
    records.push_back({shard_file(rank), fields[0], static_cast<uint32_t>(fields[1]), fields[2], fields[3]});
  }
  return records;
}

void complete_checkpoint(const fs::path& folder, Manifest manifest, const TrainingState& state,
                         const std::vector<FileRecord>& shards, const Dataset& training) {
  manifest.data = {training.fingerprint(), training.size(), training.classes(), training.layout()};
  manifest.files = {write_tensors(folder / model_file, state.model),
                    write_tensors(folder / optimizer_file, state.optimizer)};
  manifest.files.insert(manifest.files.end(), shards.begin(), shards.end());
  if (has_class_names(training)) {
    manifest.files.push_back(
        write_file(folder / names_file, [&](const Writer& write) { write_class_names(training, write); }));
  }
  if (!training.vocabulary().empty()) {
    manifest.files.push_back(
        write_file(folder / vocabulary_file, [&](const Writer& write) { write_vocabulary(training, write); }));
  }
  if (const std::vector<LabelRange> ranges = training.empty_classes(); !ranges.empty()) {
    manifest.files.push_back(write_tensors(folder / empty_classes_file, {{"ranges", to_tensor(ranges)}}));
  }
  write_file(folder / manifest_file, [&](const Writer& write) { write(to_json(manifest)); });
  File(folder, File::Mode::read).sync();
}

bool is_checkpoint(const fs::path& folder) { return fs::exists(folder / manifest_file); }

bool is_checkpoint_file(const std::string& name) {
  return name == manifest_file || name == model_file || name == optimizer_file || name == names_file ||
         name == vocabulary_file || name == empty_classes_file || is_shard_file(name);
}

Checkpoint::Checkpoint(fs::path folder, Group group, Check check)
    : folder_(std::move(folder)), group_(std::move(group)), check_(check) {
  agree_on_damage([&] {
    const fs::path path = folder_ / manifest_file;
    require<DamagedCheckpoint>(size_of_file(path) <= max_manifest_bytes, "{}: it is too large for a manifest", path);
    manifest_ = parse_manifest(read_whole_file(path), path);
    verify_share([&](const FileRecord& file) {
      if (serves_class_rows(file)) return check != Check::network;
      return file.name != optimizer_file || check == Check::everything;
    });
  });
}

void Checkpoint::verify_class_rows() const {
  if (check_ == Check::network) agree_on_damage([this] { verify_share(serves_class_rows); });
}

void Checkpoint::agree_on_damage(const std::function<void()>& look) const {
  std::string own_damage;
  run_collectively(group_, [&] {
    try {
      look();
    } catch (const DamagedCheckpoint& damage) {
      own_damage = damage.what();
    }
  });
  for (const std::string& damage : group_.all_gather_text(own_damage)) {
    require<DamagedCheckpoint>(damage.empty(), "{}", damage);
  }
}

void Checkpoint::verify_share(const std::function<bool(const FileRecord&)>& wanted) const {
  for (size_t i = group_.rank(); i < manifest_.files.size(); i += group_.size()) {
    if (wanted(manifest_.files[i])) verify(folder_ / manifest_.files[i].name, manifest_.files[i]);
  }
}

void Checkpoint::load(const TrainingState& state) const {
  load_tensors(folder_ / model_file, state.model);
  load_tensors(folder_ / optimizer_file, state.optimizer);
  if (state.shard.empty()) return;
  const SavedShards shards(folder_, manifest_);
  for (const auto& [name, rows] : state.shard) shards.read_share(name, group_, rows);
}

void Checkpoint::load_weights(const TensorMap& model) const {
  load_tensors(folder_ / model_file, model, Loading::weights);
}

bool Checkpoint::has_class_rows(const std::string& name) const {
  const auto shard = std::ranges::find_if(manifest_.files, &FileRecord::is_shard);
  return shard != manifest_.files.end() && SafetensorsFile(folder_ / shard->name).entries().contains(name);
}

void Checkpoint::read_class_rows(const std::string& name, int64_t first_class, const Tensor& rows) const {
  SavedShards(folder_, manifest_).read(name, first_class, rows);
}

DatasetPointer Checkpoint::training_outline() const {
  const auto lines_of = [this](const std::string& name) {
    const bool saved = std::ranges::find(manifest_.files, name, &FileRecord::name) != manifest_.files.end();
    return saved ? read_whole_file(folder_ / name) : "";
  };
  return dataset_outline(folder_, manifest_.data, lines_of(names_file), lines_of(vocabulary_file));
}

std::vector<LabelRange> Checkpoint::empty_classes() const {
  const auto record = std::ranges::find(manifest_.files, empty_classes_file, &FileRecord::name);
  if (record == manifest_.files.end()) return {};
  const fs::path path = folder_ / empty_classes_file;
  verify(path, *record);
  const std::vector<int64_t> bounds = SafetensorsFile(path).read("ranges").to_vector<int64_t>();
  require<DamagedCheckpoint>(!bounds.empty() && bounds.size() % 2 == 0 && std::ranges::is_sorted(bounds) &&
                                 bounds.front() >= 0 && bounds.back() <= manifest_.data.classes,
                             "{}: it has no ranges of the {} classes", path, manifest_.data.classes);
  std::vector<LabelRange> ranges;
  for (size_t i = 0; i < bounds.size(); i += 2) ranges.push_back({bounds[i], bounds[i + 1]});
  return ranges;
}

}  // namespace tessera
