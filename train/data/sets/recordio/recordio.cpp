// A set may be a hundred gigabytes on a cold disk, so opening it reads the index and only a few of the records.
// What only all labels can tell is found out once, and kept.
#include <algorithm>
#include <cmath>
#include <mutex>

#include <tessera/core/log.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/recordio/recordio.h>
#include <tessera/train/data/sets/recordio/records.h>
#include <tessera/train/data/sets/scan_cache.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/files/refusals.h>
#include <tessera/train/files/rows.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;
using recordio::Entry;
using recordio::Record;

constexpr int64_t most_classes = int64_t{1} << 24;  // a float32 label counts no further

bool is_present(const fs::path& path) {
  std::error_code absent;
  return fs::exists(path, absent);
}

fs::path find_records(const fs::path& path) {
  std::error_code absent;
  if (fs::is_directory(path, absent)) return path / "train.rec";
  return path.extension() == ".idx" ? fs::path(path).replace_extension(".rec") : path;
}

/// A name for the rebuilt index that changes with the file's size and age, so that a stale one is never used.
fs::path rebuilt_index_name(const fs::path& records) {
  Fingerprint version;
  version.add(fs::file_size(records)).add(fs::last_write_time(records).time_since_epoch().count());
  return text("{}-{:08x}.idx", records.stem(), static_cast<uint32_t>(version.value()));
}

std::vector<Entry> find_index(const fs::path& records, const MappedFile& file, const fs::path& run_folder) {
  const fs::path beside = fs::path(records).replace_extension(".idx");
  const fs::path rebuilt = run_folder / rebuilt_index_name(records);
  if (is_present(beside)) return recordio::read_index(beside, std::ssize(file.bytes()));
  if (!run_folder.empty() && is_present(rebuilt)) return recordio::read_index(rebuilt, std::ssize(file.bytes()));

  log_info("There is no {}, so all of {} is read to find its records", beside, records.filename());
  std::vector<Entry> entries = recordio::rebuild_index(file, records.string());
  try {
    if (!run_folder.empty()) recordio::write_index(entries, rebuilt);
  } catch (const std::runtime_error& error) {
    log_warning("The rebuilt index is not kept: {}", error.what());
  }
  return entries;
}

/// The first number of "classes,height,width".
int64_t read_property(const fs::path& path) {
  const TextFile file(path);
  RowReader row(file, ',');
  const int64_t classes = row.next() ? to_integer(row.fields().front()).value_or(0) : 0;
  row.place().require(1 <= classes && classes <= most_classes, "expected 'classes,height,width', but found {}",
                      excerpt(row.line()));
  return classes;
}

/// A damaged record has none.
std::optional<float> label_at(const MappedFile& file, int64_t offset) {
  try {
    return Record(file, offset).label();
  } catch (const InputError&) {
    return std::nullopt;
  }
}

bool is_label(float label, int64_t classes) {
  return label >= Dataset::no_label && label < static_cast<float>(classes) && label == std::floor(label);
}

/// What a pass over all labels finds.
struct Census {
  /// A letter for each number up to the largest label, which says whether it is one. Then the offset of the first
  /// record whose label can be no class, if there is one.
  static std::string take(const MappedFile& file, const std::vector<Entry>& entries) {
    std::vector<int64_t> offsets(entries.size());
    std::ranges::transform(entries, offsets.begin(), &Entry::offset);
    std::ranges::sort(offsets);
    std::string letters;
    std::string misfit;
    for (const int64_t offset : offsets) {
      const float label = label_at(file, offset).value_or(Dataset::no_label);
      if (!is_label(label, most_classes)) {
        if (misfit.empty()) misfit = std::to_string(offset);
      } else if (label >= 0) {
        letters.resize(std::max(letters.size(), static_cast<size_t>(label) + 1), 'n');
        letters[static_cast<size_t>(label)] = 'y';
      }
    }
    return letters + ' ' + misfit;
  }

  explicit Census(std::string_view taken) : misfit(to_integer(taken.substr(taken.find(' ') + 1))) {
    for (const char letter : taken.substr(0, taken.find(' '))) used.push_back(letter == 'y');
  }

  std::vector<bool> used;
  std::optional<int64_t> misfit;
};

class RecordIoDataset final : public ImageDataset {
 public:
  RecordIoDataset(const RecordIoOptions& options, const DatasetContext& context)
      : ImageDataset(context.data, options.augment),
        path_(find_records(options.path.path)),
        file_(path_, options.path.place),
        context_(context) {
    if (!recordio::starts_with_record(file_.bytes())) {
      const std::string_view form = known_form(file_.letters());
      options.path.place.fail("'{}' is {}{}not a RecordIO file", path_, form, form.empty() ? "" : ", ");
    }
    entries_ = find_index(path_, file_, context.run_folder);
    keep_images();
    options.path.place.require(!entries_.empty(), "'{}' has no images, or its .idx names none", path_);

    const fs::path property = path_.parent_path() / "property";
    classes_ = options.classes ? *options.classes : is_present(property) ? read_property(property) : count_classes();
    file_.expect_random_access();
    if (!std::ranges::is_sorted(entries_, {}, &Entry::key)) std::ranges::stable_sort(entries_, {}, &Entry::key);
    take_fingerprint();
  }

  std::string source() const override { return path_.string(); }
  int64_t size() const override { return std::ssize(entries_); }
  int64_t classes() const override { return classes_; }
  bool has_numbered_classes() const override { return true; }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  SampleOrigin origin(int64_t index) const override { return {path_, entries_[index].offset}; }

  /// A damaged record has none, and is reported when its image is read.
  int64_t label(int64_t index) const override {
    const float label = stored_label(entries_[index]).value_or(no_label);
    if (is_label(label, classes_)) return static_cast<int64_t>(label);
    const bool beyond = label >= static_cast<float>(classes_) && classes_ < most_classes;
    fail<InputError>("{}: its label is {}, but must be a whole number from 0 to {}{}", name_of(entries_[index]), label,
                     classes_ - 1,
                     beyond ? text(". Correct the file 'property', or set {}.classes.", context_.key) : "");
  }

  std::vector<LabelRange> empty_classes() const override {
    std::vector<bool> used = census().used;
    used.resize(classes_);
    return unused_labels(used);
  }

  Image image(int64_t index) const override {
    try {
      const Record record(file_, entries_[index].offset);
      file_.prefetch(entries_[index].offset, record.end());
      return decode_image(record.image(), decoding());
    } catch (const InputError& reason) {
      fail<InputError>("{}: cannot read the image: {}", name_of(entries_[index]), reason.what());
    }
  }

 private:
  std::string name_of(const Entry& entry) const {
    return text("{}, record {} at byte {}", path_, entry.key, entry.offset);
  }

  std::optional<float> stored_label(const Entry& entry) const { return label_at(file_, entry.offset); }

  /// A damaged record neither has nor lacks one.
  bool has_image(const Entry& entry) const { return stored_label(entry).has_value() && !lacks_image(entry); }
  bool lacks_image(const Entry& entry) const {
    return stored_label(entry).has_value() && Record(file_, entry.offset).image().empty();
  }

  /// In InsightFace's layout, record 0 has no image, and its label is the key at which the images end. Beyond 2^24 a
  /// float32 has rounded that key, so the records near it are looked at.
  void keep_images() {
    const auto header = std::ranges::find(entries_, 0, &Entry::key);
    if (header == entries_.end() || !lacks_image(*header)) return;
    const double end = *stored_label(*header);
    const double doubt = end < 0x1p24 ? 0 : end * 0x1p-23;
    const Entry last = std::ranges::max(entries_, {}, &Entry::key);
    const double listed = static_cast<double>(last.key) + 1;
    if (listed > end + doubt && has_image(last)) return;  // no header after all, but an empty file that was packed
    require<InputError>(
        end - doubt <= listed,
        "{}: its header counts {} images, but the keys end at {}. Is the .idx cut short? Without one, it is rebuilt.",
        path_, end - 1, listed - 1);
    std::erase_if(entries_, [&](const Entry& entry) {
      const auto key = static_cast<double>(entry.key);
      return key <= 0 || key >= end + doubt || (key >= end - doubt && lacks_image(entry));
    });
  }

  const Census& census() const {
    const std::scoped_lock lock(census_mutex_);
    if (census_) return *census_;
    uint64_t places = 0;  // a sum, so that the order of the entries does not count
    for (const Entry& entry : entries_) places += Fingerprint().add(entry.offset).value();
    Fingerprint version;
    add_file_state(version.add(places), path_, {});
    const ScanKey key{path_.parent_path(), text("{}.labels", path_.filename()), version.value()};
    return census_.emplace(scan_once(key, context_, [&] {
      if (file_.bytes().size() > 100 << 20) log_info("Reading all labels of {}, once", path_);
      return Census::take(MappedFile(path_), entries_);  // a mapping of its own, in which the system reads ahead
    }));
  }

  int64_t count_classes() {
    classes_ = most_classes;
    if (const std::optional<int64_t> misfit = census().misfit) {
      const auto entry = std::ranges::find(entries_, *misfit, &Entry::offset);
      if (entry != entries_.end()) label(entry - entries_.begin());  // throws what is wrong with it
    }
    return std::max<int64_t>(std::ssize(census().used), 1);
  }

  /// Covers where each image lies, and some of the labels. That also shows at once if the index is another file's.
  void take_fingerprint() {
    fingerprint_.add(classes_).add(file_.bytes().size());
    for (const Entry& entry : entries_) fingerprint_.add(entry.offset);
    const int64_t probes = std::min<int64_t>(size(), 64);
    int64_t damaged = 0;
    for (int64_t probe = 0; probe < probes; ++probe) {
      const int64_t index = size() - 1 - probe * size() / probes;
      fingerprint_.add(label(index));
      damaged += stored_label(entries_[index]) ? 0 : 1;
    }
    require<InputError>(2 * damaged <= probes,
                        "{}: its records are not where the .idx says. Without one, it is rebuilt.", path_);
  }

  fs::path path_;
  MappedFile file_;
  DatasetContext context_;
  std::vector<Entry> entries_;
  int64_t classes_ = 0;
  Fingerprint fingerprint_;
  mutable std::mutex census_mutex_;
  mutable std::optional<Census> census_;
};

}  // namespace

DatasetPointer open_recordio(const RecordIoOptions& options, const DatasetContext& context) {
  return as_configured(std::make_shared<RecordIoDataset>(options, context), context);
}

void describe(config::Section& section, RecordIoOptions& options) {
  section.key("path", options.path, "The `.rec` file, or the folder of a `train.rec`.").required().operational();
  section.key("classes", options.classes, "By default from the file `property` beside it, or else from every label.")
      .at_least(1)
      .at_most(most_classes)
      .operational();
  describe_augment(section, options.augment);
}

}  // namespace tessera
