#include <tessera/core/log.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/file_names.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/data/sets/list/locator.h>
#include <tessera/train/data/sets/list/sample_reader.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/files/charsets.h>

namespace tessera {
namespace {

/// Keeps each folder's name once, so that a sample costs about 20 bytes and its file's name, however long the paths.
class ListDataset final : public ImageDataset {
 public:
  ListDataset(const ListOptions& options, const DatasetContext& context, ListLabels labels = ListLabels::read)
      : ImageDataset(context.data, options.augment),
        source_(options.path.path.string()),
        key_(context.key),
        has_labels_(labels == ListLabels::read || !options.ignore_labels.empty()),
        locator_(options.path.path, options.root.path, context.key) {
    std::error_code absent;
    options.root.place.require(options.root.empty() || std::filesystem::is_directory(options.root.path, absent),
                               "'{}' is not a folder", options.root.path);
    const TextFile file(options.path.path, {options.path.place, options.encoding.value_or(""), key_ + ".encoding"});
    encoding_guessed_ = file.guessed();
    read_rows(file, options);
    require_some_file();
    labels_.finish(source_, context.training);
    labels_.add_to(fingerprint_);
    warn_of_marker_label(*this, key_);
  }

  std::string source() const override { return source_; }
  int64_t size() const override { return labels_.size(); }
  int64_t classes() const override { return labels_.classes(); }
  std::string class_name(int64_t label) const override { return labels_.class_name(label); }
  bool has_numbered_classes() const override { return labels_.numbered(); }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  int64_t label(int64_t index) const override { return labels_[index]; }

  /// It is asked of every sample as a run starts, so a long list spares the disk.
  SampleOrigin origin(int64_t index) const override {
    constexpr int64_t long_list = 100'000;
    const std::string path = path_of(index);
    return {.file = (size() > long_list ? std::nullopt : locator_.find(path)).value_or(locator_.guess(path)),
            .camera = camera_of(index)};
  }

  Image image(int64_t index) const override {
    const std::string path = path_of(index);
    const std::optional<std::filesystem::path> file = locator_.find(path);
    if (!file) fail_to_find(path, rows_[index].line);
    try {
      return read_image(*file, decoding());
    } catch (const InputError& reason) {
      config::Place{source_, rows_[index].line}.fail("{}", reason.what());
    }
  }

  ImageFile file(int64_t index) const {
    const std::string path = path_of(index);
    return {locator_.find(path).value_or(locator_.resolve(path)), has_labels_ ? class_name(label(index)) : "",
            camera_of(index)};
  }

 private:
  struct Row {
    int32_t folder;
    int32_t line;
  };

  static constexpr int64_t probed_rows = 100;

  std::string path_of(int64_t index) const { return std::string(folders_[rows_[index].folder]).append(files_[index]); }

  std::string camera_of(int64_t index) const {
    return cameras_.empty() ? "" : std::string(camera_names_[cameras_[index]]);
  }

  bool exists(std::string path) const {
    locator_.localize(path);
    return locator_.find(path).has_value();
  }

  [[noreturn]] void fail_to_find(const std::string& path, int line) const {
    const bool misread = encoding_guessed_ && !is_ascii(path);
    config::Place{source_, line}.fail("{}{}", locator_.explain_absence(path),
                                      misread ? text(" If the name is misread, set {}.encoding.", key_) : "");
  }

  void read_rows(const TextFile& file, const ListOptions& options) {
    const auto is_file = [this](const std::string& path) { return exists(path); };
    list::Hints hints{key_, options.path_column, options.label_column, is_file, has_labels_};
    for (const list::Selection::Condition& one : options.select.conditions) hints.selecting.push_back(one.column);
    const bool has_camera_column = options.camera.name && options.camera.name != from_file_name;
    if (has_camera_column) hints.selecting.push_back(options.camera);
    hints.root = options.root.path;
    // Ids come last, or the heading "photo" would be a sample wherever there is a photo.jpg.
    hints.has_ids = !list::names_files(file, hints);
    if (hints.has_ids) locator_.look_for_ids();
    const list::Layout layout = list::find_layout(file, hints);
    if (!layout.has_extensions) locator_.look_for_ids();

    list::RowFilter filter(options.select, layout);
    const size_t camera_column = has_camera_column ? options.camera.find(layout.header, layout.columns) : 0;
    int64_t rows = 0;
    for (list::SampleReader sample(file, layout, hints); sample.next(); ++rows) {
      if (!filter.keeps(sample.fields()) || is_ignored(sample.label(), options.ignore_labels)) continue;
      add(sample);
      if (!options.camera.name) continue;
      cameras_.push_back(camera_names_.number_of(has_camera_column ? sample.camera(camera_column)
                                                                   : camera_in_file_name(path_of(size() - 1))));
    }
    require<InputError>(rows > 0, "{}: the list has nothing but comments", source_);
    filter.require_values(source_);
    require<InputError>(size() > 0, "{}: select and ignore_labels leave none of its {} rows", source_, rows);
    if (size() < rows) log_info("{}: {} of its {} rows are used", source_, size(), rows);
    if (has_labels_) filter.warn_of_mixed_parts(source_, key_);
  }

  void add(const list::SampleReader& sample) {
    std::string path = sample.path();
    const std::string_view label = sample.label();
    if (size() < probed_rows) locator_.learn_from(path);
    locator_.localize(path);
    const std::string_view file = std::string_view(path).substr(path.rfind('/') + 1);
    rows_.push_back({folders_.number_of({path.data(), path.size() - file.size()}), sample.line()});
    files_.add(file);
    if (has_labels_) {
      labels_.add(label);
    } else {
      labels_.add_unlabelled();
    }
    fingerprint_.add(to_nfc(file));
  }

  /// A wrong root shows at once. To look for every file would take minutes.
  void require_some_file() {
    for (int64_t index = 0; index < std::min(size(), probed_rows); ++index) {
      if (locator_.learn_storage_from(path_of(index))) return;
    }
    fail_to_find(path_of(0), rows_.front().line);
  }

  std::string source_;
  std::string key_;
  bool has_labels_;
  list::Locator locator_;
  bool encoding_guessed_ = false;
  NameIndex folders_;
  NameTable files_;
  std::deque<Row> rows_;
  TextLabels labels_;
  NameIndex camera_names_;
  std::deque<int32_t> cameras_;
  Fingerprint fingerprint_;
};

}  // namespace

std::vector<ImageFile> images_in_list(const ListOptions& options, ListLabels labels) {
  const ListDataset set(options, {.key = list_key, .training = false}, labels);
  std::vector<ImageFile> images(set.size());
  for (int64_t index = 0; index < set.size(); ++index) images[index] = set.file(index);
  return images;
}

DatasetPointer open_list(const ListOptions& options, const DatasetContext& context) {
  return as_configured(std::make_shared<ListDataset>(options, context), context);
}

void describe(config::Section& section, ListOptions& options) {
  section.key("path", options.path, "The list: a `.txt`, `.lst`, `.csv` or `.tsv` file.").required().operational();
  describe_reading(section, options);
  describe_augment(section, options.augment);
}

void describe_reading(config::Section& section, ListOptions& options) {
  section.key("root", options.root, "The folder where its paths start. By default the list's own.").operational();
  section.key("path_column", options.path_column.name, "The column of paths, by its heading or its number from 1.")
      .operational()
      .locate(options.path_column.place);
  section.key("label_column", options.label_column.name, "The column of labels, likewise.")
      .operational()
      .locate(options.label_column.place);
  section
      .key("camera", options.camera.name,
           "For retrieval across cameras: their column, or `file_name` as in a `folder`.")
      .operational()
      .locate(options.camera.place);
  section.key("encoding", options.encoding, "Such as `cp1251` or `gbk`, if it is not Unicode or Windows-1252.")
      .operational();
  section
      .key("select", options.select, "Keeps the rows whose columns have these values, as in `{split: [train, val]}`.")
      .operational();
  describe_ignored_labels(section, options.ignore_labels);
}

}  // namespace tessera
