#include <algorithm>
#include <set>

#include <fnmatch.h>

#include <tessera/train/checkpoint/checkpoint.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/run/file.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr char manifest_file[] = "manifest.json";
constexpr char model_file[] = "model.safetensors";
constexpr char optimizer_file[] = "optimizer.safetensors";
constexpr char names_file[] = "classes.txt";
constexpr int64_t max_manifest_bytes = 64 << 20;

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

void load_tensors(const fs::path& path, const TensorMap& tensors) {
  if (tensors.empty()) return;
  const SafetensorsFile file(path);
  for (const auto& [name, tensor] : tensors) file.read_into(name, tensor);
  for (const auto& [name, entry] : file.entries()) {
    require<InputError>(tensors.contains(name), "{}: the configured model has no place for '{}'", path, name);
  }
}

}  // namespace

int64_t TrainingState::bytes() const {
  int64_t total = 0;
  for (const TensorMap* tensors : {&model, &optimizer, &shard}) {
    for (const auto& [name, tensor] : *tensors) total += tensor.nbytes();
  }
  return total;
}

TrainingState training_state(const nn::Module& module, const TensorMap& optimizer_state) {
  std::set<std::string> sharded;
  for (const auto& [name, parameter] : module.named_parameters()) {
    if (parameter.options().sharded) sharded.insert(name);
  }
  TrainingState state;
  for (const auto& [name, tensor] : module.state()) (sharded.contains(name) ? state.shard : state.model)[name] = tensor;
  for (const auto& [name, tensor] : optimizer_state) {
    const bool has_class_rows = sharded.contains(name.substr(0, name.rfind('.'))) && !name.ends_with(".steps");
    (has_class_rows ? state.shard : state.optimizer)[name] = tensor;
  }
  return state;
}

void write_checkpoint(const fs::path& folder, Manifest manifest, const TrainingState& state, const Dataset& training) {
  manifest.data = {training.fingerprint(), training.size(), training.classes(), training.layout()};
  manifest.files = {write_tensors(folder / model_file, state.model),
                    write_tensors(folder / optimizer_file, state.optimizer)};
  if (!state.shard.empty()) {
    manifest.files.push_back(write_tensors(folder / "shard-0.safetensors", state.shard));
    manifest.files.back().end_class = state.shard.begin()->second.size(0);
  }
  if (has_class_names(training)) {
    manifest.files.push_back(
        write_file(folder / names_file, [&](const Writer& write) { write_class_names(training, write); }));
  }
  write_file(folder / manifest_file, [&](const Writer& write) { write(to_json(manifest)); });
  File(folder, File::Mode::read).sync();
}

bool is_checkpoint_file(const std::string& name) {
  return name == manifest_file || name == model_file || name == optimizer_file || name == names_file ||
         fnmatch("shard-[0-9]*.safetensors", name.c_str(), 0) == 0;
}

Checkpoint::Checkpoint(fs::path folder) : folder_(std::move(folder)) {
  const fs::path path = folder_ / manifest_file;
  require<DamagedCheckpoint>(size_of_file(path) <= max_manifest_bytes, "{}: it is too large for a manifest", path);
  manifest_ = parse_manifest(read_whole_file(path), path);
  for (const FileRecord& file : manifest_.files) verify(folder_ / file.name, file);
}

void Checkpoint::load(const TrainingState& state) const {
  load_tensors(folder_ / model_file, state.model);
  load_tensors(folder_ / optimizer_file, state.optimizer);
  load_class_rows(state.shard);
}

void Checkpoint::load_class_rows(const TensorMap& tensors) const {
  for (const auto& [name, tensor] : tensors) {
    int64_t filled = 0;
    for (const FileRecord& file : manifest_.files) {
      if (!file.is_shard() || file.first_class != filled || file.end_class > tensor.size(0)) continue;
      Shape shape = tensor.shape();
      shape[0] = file.end_class - file.first_class;
      const Tensor rows = tensor.as_strided(shape, tensor.strides(), filled * tensor.strides()[0]);
      SafetensorsFile(folder_ / file.name).read_into(name, rows);
      filled = file.end_class;
    }
    require<InputError>(filled == tensor.size(0), "{}: its shards do not hold the {} rows of '{}'", folder_,
                        tensor.size(0), name);
  }
}

DatasetPointer Checkpoint::training_outline() const {
  const bool named = std::ranges::find(manifest_.files, names_file, &FileRecord::name) != manifest_.files.end();
  return dataset_outline(folder_, manifest_.data, named ? read_whole_file(folder_ / names_file) : "");
}

}  // namespace tessera
