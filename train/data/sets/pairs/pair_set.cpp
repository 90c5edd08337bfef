#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/list/locator.h>
#include <tessera/train/data/sets/pairs/formats.h>
#include <tessera/train/data/sets/pairs/pair_set.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

Fingerprint fingerprint_of(std::span<const ImagePair> pairs) {
  Fingerprint fingerprint;
  for (const auto& [first, second, same] : pairs) fingerprint.add(first).add(second).add(same);
  return fingerprint;
}

class ArchivedPairs final : public PairSet {
 public:
  ArchivedPairs(const config::Path& path, MappedFile file, const DataOptions& data)
      : PairSet(data), path_(path.path), file_(std::move(file)) {
    try {
      archive_ = parse_pair_archive(file_.letters());
    } catch (const InputError& reason) {
      path.place.fail("cannot read '{}' as an InsightFace .bin: {}", path_, reason.what());
    }
  }

  std::string source() const override { return path_; }
  int64_t size() const override { return std::ssize(archive_.images); }
  std::span<const ImagePair> pairs() const override { return archive_.pairs; }

  uint64_t fingerprint() const override {
    Fingerprint fingerprint = fingerprint_of(pairs());
    for (const PickledBytes& image : archive_.images) fingerprint.add(image.stored.size());
    return fingerprint.value();
  }

  Image image(int64_t index) const override {
    try {
      return decode_image(archive_.images[index].read(), decoding());
    } catch (const InputError& reason) {
      fail<InputError>("{}: cannot read images[{}]: {}", path_, stored_index(index), reason.what());
    }
  }

 private:
  /// Where the archive, which has two images for each pair, first has this one.
  int64_t stored_index(int64_t index) const {
    const auto has_it = [&](const ImagePair& pair) { return pair.first == index || pair.second == index; };
    const auto pair = std::ranges::find_if(pairs(), has_it);
    return 2 * (pair - pairs().begin()) + (pair->first == index ? 0 : 1);
  }

  fs::path path_;
  MappedFile file_;
  PairArchive archive_;
};

class ListedPairs final : public PairSet {
 public:
  ListedPairs(const PairsOptions& options, const DatasetContext& context)
      : PairSet(context.data), path_(options.path.path) {
    list::Locator locator(path_, options.root.path, context.key);
    const auto find_as_png = [&](const std::string& path) {  // as aligned copies of LFW are
      return locator.find(fs::path(path).replace_extension(".png"));
    };
    list_ = parse_pair_list(TextFile(path_, {options.path.place}), [&](std::string path) {
      locator.localize(path);
      return locator.find(path) || find_as_png(path);
    });
    locator.learn_from(list_.images.front().path);
    for (auto& [path, line] : list_.images) {
      locator.localize(path);
      std::optional<fs::path> file = locator.find(path);
      if (!file && list_.lfw) file = find_as_png(path);
      if (!file) {
        config::Place{path_, line}.fail("{}{}", list_.lfw ? "read as LFW's names and numbers: " : "",
                                        locator.explain_absence(path));
      }
      path = *file;
    }
  }

  std::string source() const override { return path_; }
  int64_t size() const override { return std::ssize(list_.images); }
  std::span<const ImagePair> pairs() const override { return list_.pairs; }
  SampleOrigin origin(int64_t index) const override { return {list_.images[index].path}; }
  Image image(int64_t index) const override { return read_image(list_.images[index].path, decoding()); }

  uint64_t fingerprint() const override {
    Fingerprint fingerprint = fingerprint_of(pairs());
    for (const PairList::Entry& image : list_.images) fingerprint.add(fs::path(image.path).filename().string());
    return fingerprint.value();
  }

 private:
  fs::path path_;
  PairList list_;
};

std::shared_ptr<PairSet> read_pairs(const PairsOptions& options, const DatasetContext& context) {
  const MappedFile file(options.path.path, options.path.place);
  if (file.letters().starts_with('\x80') || options.path.path.extension() == ".bin") {
    return std::make_shared<ArchivedPairs>(options.path, file, context.data);
  }
  return std::make_shared<ListedPairs>(options, context);
}

}  // namespace

void describe(config::Section& section, PairsOptions& options) {
  section
      .key("path", options.path,
           "An InsightFace `.bin`, LFW's `pairs.txt`, CALFW's and CPLFW's, or lines of two paths and 0 or 1.")
      .required()
      .operational();
  section.key("root", options.root, "Where a list's images lie. By default, beside it.").operational();
}

DatasetPointer open_pairs(const PairsOptions& options, const DatasetContext& context) {
  const config::Place& place = options.path.place;
  place.require(!context.training, "pairs have no classes to train on. Use them as data.eval.");
  const std::shared_ptr<PairSet> set = read_pairs(options, context);
  const int64_t count = std::ssize(set->pairs());
  const int64_t same = std::ranges::count(set->pairs(), true, &ImagePair::same);
  place.require(count >= verification_folds && 0 < same && same < count,
                "'{}' has {} same and {} different pairs, but verification needs both kinds, and {} in all",
                set->source(), same, count - same, verification_folds);
  if (is_sorted_by_kind(set->pairs())) {
    log_warning("{}: all its {} pairs come first, so most folds of `accuracy` have only one kind. Mix them.",
                set->source(), set->pairs().front().same ? "same" : "different");
  }
  return set;
}

}  // namespace tessera
