#include <algorithm>
#include <cmath>

#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/features.h>
#include <tessera/train/data/sets/list/label_file.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/files/npy.h>
#include <tessera/train/files/refusals.h>

namespace tessera {
namespace {

/// `require_memory_for`, by the name of the file whose header promises so much.
void require_room_in(const config::Path& path, int64_t count, int64_t bytes_each, std::string_view what) {
  try {
    require_memory_for(count, bytes_each, what);
  } catch (const InputError& reason) {
    path.place.fail("cannot read '{}': {}", path.path, reason.what());
  }
}

TextLabels read_label_array(const config::Path& path) {
  const NpyFile array(path.path, path.place);
  path.place.require(!array.shape().empty() && array.size() == array.shape().front(),
                     "'{}' must have one label in each row, but is {}", path.path, array.summary());
  require_room_in(path, array.size(), sizeof(int32_t), "labels");
  TextLabels labels;
  for (int64_t row = 0; row < array.size(); ++row) {
    const std::string name = array.spelled(row);
    const bool is_text = array.kind() == NpyFile::Kind::text;
    if (!is_text && name == "-1") {
      labels.add_unlabelled();
      continue;
    }
    path.place.require(is_text ? !name.empty() : is_numeral(name),
                       "'{}' has '{}' in row {}, but a label is a text, a whole number, or -1 for none", path.path,
                       name, row);
    labels.add(name);
  }
  return labels;
}

TextLabels read_labels(const FeaturesOptions& options, const std::string& key) {
  const config::Path& path = options.labels;
  if (MappedFile(path.path, path.place).letters().starts_with(npy_magic)) return read_label_array(path);
  return list::read_label_file(TextFile(path.path), options.label_column, key);
}

class FeaturesDataset final : public Dataset {
 public:
  FeaturesDataset(const FeaturesOptions& options, const DatasetContext& context)
      : path_(options.path.path), matrix_(path_, options.path.place), labels_(read_labels(options, context.key)) {
    const Shape& shape = matrix_.shape();
    options.path.place.require(shape.size() >= 2 && matrix_.size() > 0 && matrix_.kind() != NpyFile::Kind::text,
                               "'{}' must be a matrix of numbers with a row for each sample, but is {}", path_,
                               matrix_.summary());
    options.labels.place.require(labels_.size() == shape.front(), "'{}' has {} labels, but '{}' has {} rows",
                                 options.labels.path, labels_.size(), path_, shape.front());
    width_ = matrix_.size() / size();
    require_room_in(options.path, width_, sizeof(float), "numbers to a row");
    if (!options.ignore_labels.empty()) rows_ = labels_.leave_out(options.ignore_labels);
    options.labels.place.require(size() > 0, "'{}' has only labels that ignore_labels leaves out", options.labels.path);
    labels_.finish(options.labels.path.string(), context.training);
    warn_of_marker_label(*this, context.key);
    take_fingerprint();
    if (context.data.preload) hold_in_memory(context.key);
  }

  std::string source() const override { return path_.string(); }
  int64_t size() const override { return labels_.size(); }
  SampleLayout layout() const override { return {{width_}, DType::float32}; }
  int64_t classes() const override { return labels_.classes(); }
  std::string class_name(int64_t label) const override { return labels_.class_name(label); }
  bool has_numbered_classes() const override { return labels_.numbered(); }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  int64_t label(int64_t index) const override { return labels_[index]; }
  SampleOrigin origin(int64_t index) const override { return {path_, row_of(index)}; }

  int64_t read(int64_t index, RandomStream&, std::span<uint8_t> input) const override {
    const std::span row(reinterpret_cast<float*>(input.data()), width_);
    if (held_.empty()) {
      matrix_.read(row_of(index) * width_, row);
    } else {
      std::copy_n(&held_[row_of(index) * width_], width_, row.begin());
    }
    const auto bad = std::ranges::find_if(row, [](float value) { return !std::isfinite(value); });
    if (bad != row.end())
      fail<InputError>("{}: row {} has {} in column {}", path_, row_of(index), *bad, bad - row.begin());
    return label(index);
  }

 private:
  int64_t row_of(int64_t index) const { return rows_.empty() ? index : rows_[index]; }

  /// Covers the labels and some of the rows, since the matrix may be too large to read at each start.
  void take_fingerprint() {
    labels_.add_to(fingerprint_);
    const int64_t probes = std::min<int64_t>(size(), 64);
    std::vector<float> row(width_);
    for (int64_t probe = 0; probe < probes; ++probe) {
      matrix_.read(row_of(probe * size() / probes) * width_, row);
      fingerprint_.add(std::span(reinterpret_cast<const uint8_t*>(row.data()), row.size() * sizeof(float)));
    }
  }

  void hold_in_memory(const std::string& key) {
    require_room_to_preload(key, matrix_.size() * sizeof(float));
    held_.resize(matrix_.size());
    matrix_.read(0, held_);
  }

  std::filesystem::path path_;
  NpyFile matrix_;
  TextLabels labels_;
  std::vector<int64_t> rows_;  ///< Of the matrix, by sample. Empty if no label is ignored.
  int64_t width_ = 0;
  std::vector<float> held_;
  Fingerprint fingerprint_;
};

}  // namespace

DatasetPointer open_features(const FeaturesOptions& options, const DatasetContext& context) {
  return with_error_policy(std::make_shared<FeaturesDataset>(options, context), context.data);
}

void describe(config::Section& section, FeaturesOptions& options) {
  section.key("path", options.path, "A `.npy` matrix with a row for each sample.").required().operational();
  section.key("labels", options.labels, "A `.npy` vector, or a text with a row for each sample.")
      .required()
      .operational();
  section.key("label_column", options.label_column.name, "That text's column of labels, by heading or number from 1.")
      .operational()
      .locate(options.label_column.place);
  describe_ignored_labels(section, options.ignore_labels);
}

}  // namespace tessera
