#include <algorithm>
#include <fstream>
#include <numeric>

#include <tessera/core/safetensors.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/config/load.h>
#include <tessera/train/config/values.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/data/image/formats/formats.h>
#include <tessera/train/data/sets/features.h>
#include <tessera/train/data/sets/list/path_list.h>
#include <tessera/train/data/sets/pairs/formats.h>
#include <tessera/train/data/sets/recordio/recordio.h>
#include <tessera/train/data/sets/sequences/text.h>
#include <tessera/train/data/sets/tar/index.h>
#include <tessera/train/data/sets/tar/tar.h>
#include <tessera/train/files/npy.h>
#include <tessera/train/files/rows.h>
#include <tessera/train/logging/metrics.h>

#include "targets.h"

namespace tessera::fuzz {
namespace {

namespace fs = std::filesystem;

constexpr DecodeOptions small_images{.max_pixels = 1 << 14};

TextFile text_of(const Input& input) { return TextFile::from_bytes("input", std::string(input.bytes)); }

DatasetContext small_context() {
  return {.data = {.size = {4}, .max_pixels = small_images.max_pixels, .on_error = OnError::skip}};
}

/// Makes a file of the input up to the next line "====", and moves past that. Of nothing it makes none.
fs::path next_file(Input& input, const char* name) {
  constexpr std::string_view divider = "\n====\n";
  const std::string_view part = input.bytes.substr(0, input.bytes.find(divider));
  input.bytes.remove_prefix(std::min(part.size() + divider.size(), input.bytes.size()));
  fs::path path = input.folder / name;
  fs::remove(path);
  if (!part.empty()) std::ofstream(path, std::ios::binary) << part;
  return path;
}

fs::path file_of(Input input, const char* name = "input") { return next_file(input, name); }

void look_at_labels(const Dataset& set) {
  for (int64_t index = 0; index < std::min<int64_t>(set.size(), 64); ++index) {
    const int64_t label = set.label(index);
    require(Dataset::no_label <= label && label < set.classes(), "the label {} is no class", label);
    if (label != Dataset::no_label) set.class_name(label);
  }
}

void look_at_samples(const Dataset& set) {
  look_at_labels(set);
  std::vector<uint8_t> input(set.layout().bytes());
  RandomStream random({}, 0);
  for (int64_t index = 0; index < std::min<int64_t>(set.size(), 8); ++index) set.read(index, random, input);
}

void rows(const Input& input) {
  const TextFile file = text_of(input);
  for (const char separator : {',', '\t', blanks}) {
    for (RowReader row(file, separator); row.next();) require(!row.fields().back().empty(), "a row ends empty");
  }
}

void image_list(const Input& input) {
  std::ofstream(input.folder / "a.jpg").close();
  Input rest = input;
  ListOptions options{.path = {next_file(rest, "input.lst")}, .root = {input.folder}};
  if (!rest.bytes.empty()) options.label_column.name = rest.bytes;
  look_at_labels(*open_list(options, small_context()));
}

/// A list, and then the keys that choose its rows.
void selection(const Input& input) {
  std::ofstream(input.folder / "a.jpg").close();
  Input rest = input;
  ListOptions options{.path = {next_file(rest, "input.csv")}};
  list::read_scalar(config::parse_yaml(std::string(rest.bytes), {.source = "input"}), {}, options.select);
  options.ignore_labels = {"-1"};
  look_at_labels(*open_list(options, small_context()));
}

void path_list(const Input& input) {
  std::ofstream(input.folder / "a.jpg").close();
  list::images_on_lines({.path = {file_of(input)}});
}

void features(const Input& input) {
  Input rest = input;
  FeaturesOptions options{.path = {next_file(rest, "input.npy")}, .labels = {next_file(rest, "labels")}};
  if (!rest.bytes.empty()) options.label_column.name = rest.bytes;
  look_at_samples(*open_features(options, small_context()));
}

void npy(const Input& input) {
  const NpyFile file(file_of(input));
  for (int64_t index = 0; index < file.size(); ++index) file.spelled(index);
}

/// Makes the input's folder a run's, so that what is kept of a set stays there, and clears it of the last input's.
DatasetContext fresh_run(const Input& input) {
  for (const char* kept : {".tessera", "run"}) fs::remove_all(input.folder / kept);
  DatasetContext context = small_context();
  context.run_folder = input.folder / "run";
  return context;
}

void record_io(const Input& input) {
  Input rest = input;
  const fs::path records = next_file(rest, "input.rec");
  next_file(rest, "input.idx");
  next_file(rest, "property");
  const DatasetPointer set = open_recordio({{records}}, fresh_run(input));
  look_at_samples(*set);
  if (set->classes() < 1 << 16) set->empty_classes();
}

/// Hardly a mutated header would match its checksum. So a block with "checksum" in that field gets the right one.
void tar_shard(const Input& input) {
  std::string bytes(input.bytes);
  for (size_t block = 0; block + 512 <= bytes.size(); block += 512) {
    if (bytes.compare(block + 148, 8, "checksum") != 0) continue;
    bytes.replace(block + 148, 8, 8, ' ');
    const Bytes header = to_bytes(bytes).subspan(block, 512);
    bytes.replace(block + 148, 6, text("{:06o}", std::accumulate(header.begin(), header.end(), 0)));
  }
  Input rest{bytes, input.folder};
  TarOptions options{.path = {next_file(rest, "input.tar")}};
  if (!rest.bytes.empty()) options.label_field = rest.bytes;
  look_at_samples(*open_tar(options, fresh_run(input)));
}

void tar_index(const Input& input) {
  const tar::Index index(std::string(input.bytes), 2);
  for (int64_t sample = 0; sample < index.size(); ++sample) {
    require(index.shard_of(sample) < 2, "a sample lies in no shard");
    if (index[sample].label != Dataset::no_label) index.class_name(index[sample].label);
  }
}

void idx(const Input& input) {
  Input rest = input;
  look_at_samples(
      *open_idx({.path = {next_file(rest, "images")}, .labels = {next_file(rest, "labels")}}, small_context()));
}

void image(const Input& input) { decode_image(to_bytes(input.bytes), small_images); }

void bmp(const Input& input) {
  require<InputError>(formats::begins_as_bmp(to_bytes(input.bytes)), "another format");
  image(input);
}

void gif(const Input& input) {
  require<InputError>(input.bytes.starts_with("GIF"), "another format");
  image(input);
}

void tiff(const Input& input) {
  require<InputError>(input.bytes.starts_with("II") || input.bytes.starts_with("MM"), "another format");
  image(input);
}

void netpbm(const Input& input) {
  require<InputError>(input.bytes.starts_with('P'), "another format");
  image(input);
}

void exif(const Input& input) { formats::upright(Image(2, 3, 1), to_bytes(input.bytes)); }

template <class... Types>
void read_values(const config::Node& node) {
  const auto accepts = [&](auto value) {
    try {
      config::read_scalar(node, {}, value);
      config::write_scalar(value);
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  (accepts(Types{}), ...);
  for (const config::Node& child : node.children) read_values<Types...>(child);
}

void yaml(const Input& input) {
  const config::Node root = config::parse_yaml(std::string(input.bytes), {.source = "input"});
  read_values<int, double, config::Interval, config::Bytes>(root);
  config::to_yaml(root);
}

void overrides(const Input& input) {
  const TextFile file = text_of(input);
  std::vector<std::string> words;
  for (LineReader lines(file); lines.next();) words.emplace_back(lines.line());
  config::load(file_of({"a: {type: b, c: [1, 2]}", input.folder}), words);
}

void safetensors(const Input& input) { load_safetensors(file_of(input)); }

/// Hardly a mutation would match its checksum. So an input without one gets that which is right if it is compact.
void manifest(const Input& input) {
  std::string json(input.bytes);
  if (json.starts_with("{\"conv")) json.insert(1, text("\"crc32\":{},", extend_crc32(0, input.bytes)));
  parse_manifest(to_json(parse_manifest(json, "input")), "written again");
}

void class_names(const Input& input) {
  const DatasetPointer set = dataset_outline("input", {.classes = std::ranges::count(input.bytes, '\n')}, input.bytes);
  for (int64_t label = 0; label < set->classes(); ++label) set->class_name(label);
}

void metrics(const Input& input) { drop_records_after(file_of(input), 100, Split::eval); }

void pair_archive(const Input& input) {
  const PairArchive archive = parse_pair_archive(input.bytes);
  for (const PickledBytes& stored : archive.images) stored.read();
}

void pair_list(const Input& input) { parse_pair_list(text_of(input)); }

void tokens(const Input& input) { look_at_samples(*open_text({.path = {file_of(input)}}, small_context())); }

constexpr Target all[] = {
    {"bmp", bmp},
    {"class_names", class_names},
    {"exif", exif},
    {"features", features},
    {"gif", gif},
    {"idx", idx},
    {"image", image},
    {"list", image_list},
    {"manifest", manifest},
    {"metrics", metrics},
    {"netpbm", netpbm},
    {"npy", npy},
    {"overrides", overrides},
    {"pair_archive", pair_archive},
    {"pair_list", pair_list},
    {"path_list", path_list},
    {"recordio", record_io},
    {"rows", rows},
    {"safetensors", safetensors},
    {"selection", selection},
    {"tar", tar_shard},
    {"tar_index", tar_index},
    {"tiff", tiff},
    {"tokens", tokens},
    {"yaml", yaml},
};

}  // namespace

std::span<const Target> targets() { return all; }

}  // namespace tessera::fuzz
