#include <tessera/distributed/collectively.h>
#include <tessera/ops/shape/gather.h>
#include <tessera/train/config/load.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/file_names.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/evaluation/retrieval_metrics.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/inference/evaluate_embeddings.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/recipe/devices.h>

namespace tessera {
namespace {

struct MetricChoice {
  std::vector<std::string> names{recall_name(1)};
  config::Place place;
};

void describe(config::Section& section, MetricChoice& choice) {
  section.key("metrics", choice.names, "Any of `recall_at_K`, `map` and `map_at_r`.").locate(choice.place);
}

void describe_device(config::Section& section, RunConfig& run) {
  using enum DeviceChoice;
  section.choice("device", run.device, {{"auto", automatic}, {"cpu", cpu}, {"cuda", cuda}}, "Where to search.")
      .locate(run.device_place);
}

struct EmbeddingProtocol {
  explicit EmbeddingProtocol(std::span<const std::string> overrides) {
    MetricChoice metrics;
    config::Section section;
    describe_device(section, run);
    section.key("eval", metrics, "What is measured.");
    describe_file_names(section, class_from, camera);
    describe_ignored_labels(section, ignore_labels);
    section.read(config::parse_overrides(overrides));
    if (metrics.names.empty()) metrics = {};
    for (const std::string& name : metrics.names) {
      metrics.place.require(add_retrieval_metric(retrieval, name),
                            "has '{}', but saved embeddings are judged by recall_at_K, map or map_at_r", name);
    }
  }

  RunConfig run;
  RetrievalOptions retrieval{.ks = {}};
  std::string class_from = "folder";
  std::optional<std::string> camera;
  std::vector<std::string> ignore_labels;
};

/// `classes` numbers the names of both sets.
LabelledEmbeddings labelled(EmbeddedFiles set, const EmbeddingProtocol& protocol, NameIndex& classes, Device device) {
  name_classes_by_folder(set.files);
  std::vector<int64_t> rows;
  std::vector<int64_t> labels;
  for (int64_t row = 0; row < std::ssize(set.files); ++row) {
    ImageFile& file = set.files[row];
    if (protocol.class_from == from_file_name) file.class_name = class_in_file_name(file.path);
    if (is_ignored(file.class_name, protocol.ignore_labels)) continue;
    if (protocol.camera) file.camera = camera_in_file_name(file.path);
    rows.push_back(row);
    labels.push_back(file.class_name.empty() ? Dataset::no_label : classes.number_of(to_nfc(file.class_name)));
  }
  require<InputError>(!rows.empty(), "ignore_labels leaves none of {} embeddings", set.files.size());
  const OriginOf origin_of = [&](int64_t sample) {
    const ImageFile& file = set.files[rows[sample]];
    return SampleOrigin{.file = (set.folder / file.path).lexically_normal(), .camera = file.camera};
  };
  const int64_t count = std::ssize(rows);
  const Tensor kept = count == set.rows.size(0) ? set.rows : index_select(set.rows, 0, from_values(rows));
  return {kept.to(device), from_values(labels), camera_numbers(count, origin_of), file_numbers(count, origin_of)};
}

}  // namespace

std::pair<EmbeddedFiles, EmbeddedFiles> read_comparable(const std::filesystem::path& queries,
                                                        const std::filesystem::path& gallery) {
  require<InputError>(names_embeddings(gallery),
                      "there is no model to embed '{}'. Make it a .npy with `tessera embed`, or name a run.", gallery);
  std::pair sets(read_embeddings(queries), read_embeddings(gallery));
  const auto& [asked, searched] = sets;
  require<InputError>(asked.rows.size(1) == searched.rows.size(1), "'{}' has rows of {} values, but '{}' of {}",
                      queries, asked.rows.size(1), gallery, searched.rows.size(1));
  if (asked.provenance) {
    require_comparable(gallery, searched.provenance, *asked.provenance);
  } else {
    require_comparable(queries, std::nullopt, {});
  }
  return sets;
}

Device device_for_embeddings(std::span<const std::string> overrides) {
  RunConfig run;
  config::Section section;
  describe_device(section, run);
  section.read(config::parse_overrides(overrides));
  return choose_compute(run).device;
}

Metrics evaluate_embeddings(const std::filesystem::path& queries, const std::filesystem::path& gallery,
                            std::span<const std::string> overrides) {
  const Group world = Group::world();
  const EmbeddingProtocol protocol = run_collectively(world, [&] { return EmbeddingProtocol(overrides); });
  const Device device = join_ranks(protocol.run, world).device;
  NameIndex classes;
  LabelledEmbeddings asked;
  LabelledEmbeddings searched;
  run_collectively(world, [&] {
    auto sets =
        gallery.empty() ? std::pair(read_embeddings(queries), EmbeddedFiles{}) : read_comparable(queries, gallery);
    asked = labelled(std::move(sets.first), protocol, classes, device);
    searched = gallery.empty() ? asked : labelled(std::move(sets.second), protocol, classes, device);
    require<InputError>(asked.cameras.defined() == searched.cameras.defined(),
                        "only '{}' was embedded with list.camera. Use it for both, or for neither.",
                        asked.cameras.defined() ? queries : gallery);
    require<InputError>(classes.size() > 1,
                        "{}: there are no classes to tell apart. Embed a folder per class or a list with labels, or "
                        "set class_from=file_name.",
                        queries);
  });
  RetrievalOptions options = protocol.retrieval;
  options.group = world;
  options.progress = ProgressLog("Searching");
  const Retrieval found =
      gallery.empty() ? measure_retrieval(asked, options) : measure_retrieval(asked, searched, options);
  run_collectively(world, [&] {
    require<InputError>(found.queries > 0, "{}: none of its {} queries has another image of its class to find", queries,
                        found.left_out);
  });
  return retrieval_metrics(found, options);
}

}  // namespace tessera
