#include <algorithm>
#include <system_error>
#include <utility>

#include <tessera/core/log.h>
#include <tessera/train/data/class_matching.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/file_names.h>
#include <tessera/train/data/sets/folder.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/names.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/files/charsets.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

/// What systems and file servers leave in folders, besides names that begin with a dot.
constexpr std::string_view litter[] = {"thumbs.db", "desktop.ini", "__macosx", "@eadir", "$recycle.bin", "lost+found"};

/// A folder that holds images.
struct ClassFolder {
  std::string path;    ///< Below the root.
  std::string name;    ///< Of its class: that path or its start, with accents spelled as in any other set.
  int64_t first_file;  ///< In the name table.
  int64_t files;
  int64_t first_sample = 0;
  int64_t label = 0;
};

struct Listing {
  std::vector<ClassFolder> folders;
  NameTable files;
  int64_t skipped = 0;  ///< Files that are not hidden, and are no images or in no class folder.
  fs::path one_skipped;
  int64_t other_formats = 0;  ///< The images that `all_formats` would add.
};

/// Which images are taken, and how their classes are named.
struct FolderRules {
  bool keeps_loose = false;  ///< Images that lie in the root itself.
  bool all_formats = true;
  std::optional<int64_t> class_depth;
};

/// The first `depth` folders of `path`.
std::string_view leading_folders(std::string_view path, int64_t depth) {
  for (size_t at = 0; at < path.size(); ++at) {
    if (path[at] == '/' && --depth == 0) return path.substr(0, at);
  }
  return path;
}

bool is_packed_set(const fs::path& file) { return file.extension() == ".tar" || file.extension() == ".rec"; }

class Scanner {
 public:
  Scanner(const fs::path& root, const FolderRules& rules) : root_(root), rules_(rules) {
    visit("", fs::canonical(root));
  }

  Listing take() { return std::move(listing_); }

 private:
  /// `real` is where the folder `name` lies once all links are followed.
  void visit(const std::string& name, const fs::path& real) {
    if (leads_back(real)) return;
    std::vector<std::string> images;
    open_.push_back(real);
    for (const fs::directory_entry& entry : fs::directory_iterator(name.empty() ? root_ : root_ / name)) {
      std::string leaf = entry.path().filename().string();
      if (leaf.starts_with('.') || std::ranges::count(litter, lowercase(leaf)) > 0) continue;
      std::error_code broken_link;  // one named as an image is kept, so that reading it tells of the loss
      if (entry.is_directory(broken_link)) {
        visit(name.empty() ? leaf : name + '/' + leaf, entry.is_symlink() ? fs::canonical(entry) : real / leaf);
        continue;
      }
      const ImageKind kind = name.empty() && !rules_.keeps_loose ? ImageKind::none : image_kind(entry);
      if (kind == ImageKind::basic || (kind == ImageKind::further && rules_.all_formats)) {
        images.push_back(std::move(leaf));
      } else if (kind == ImageKind::further) {
        ++listing_.other_formats;
      } else if (listing_.skipped++ == 0 || is_packed_set(entry.path())) {
        listing_.one_skipped = entry.path();
      }
    }
    open_.pop_back();
    if (images.empty()) return;
    std::ranges::sort(images);
    const std::string_view class_name = leading_folders(name, rules_.class_depth.value_or(INT64_MAX));
    listing_.folders.push_back({name, to_nfc(class_name), listing_.files.size(), std::ssize(images)});
    for (const std::string& image : images) listing_.files.add(image);
  }

  /// Whether `real` is, or contains, a folder that is being read.
  bool leads_back(const fs::path& real) const {
    return std::ranges::any_of(open_, [&](const fs::path& open) {
      return std::mismatch(real.begin(), real.end(), open.begin(), open.end()).first == real.end();
    });
  }

  fs::path root_;
  FolderRules rules_;
  std::vector<fs::path> open_;
  Listing listing_;
};

Listing list_images(const config::Path& root, const FolderRules& rules) {
  std::error_code absent;
  root.place.require(!fs::is_regular_file(root.path, absent),
                     "'{}' is a file, not a folder. Set the type beside this path to one that reads it, such as list, "
                     "recordio or tar.",
                     root.path);
  Listing listing;
  try {
    listing = Scanner(root.path, rules).take();
  } catch (const fs::filesystem_error& error) {
    root.place.fail("cannot read the folder '{}': {}", error.path1().empty() ? root.path : error.path1(),
                    error.code().message());
  }
  if (listing.other_formats > 0) {
    log_warning("Skipping {} GIF, TIFF or AVIF files in '{}', since data.all_formats is false for this run",
                listing.other_formats, root.path);
  }
  if (listing.folders.empty()) {
    root.place.require(listing.other_formats == 0, "'{}' has only GIF, TIFF or AVIF images. Set data.all_formats=true.",
                       root.path);
    root.place.require(!rules.keeps_loose, "'{}' has no {} images", root.path, image_formats);
    root.place.require(!is_packed_set(listing.one_skipped),
                       "'{}' has no images, but '{}'. Set the type beside this path to {}.", root.path,
                       listing.one_skipped, listing.one_skipped.extension() == ".tar" ? "tar" : "recordio");
    root.place.fail("'{}' has no class folders with {} images. Each class needs a folder of its own.", root.path,
                    image_formats);
  }
  if (listing.skipped > 0) {
    log_warning("Skipping files that are not {} images{}: {} in all, such as '{}'", image_formats,
                rules.keeps_loose ? "" : " in a class folder", listing.skipped, listing.one_skipped);
  }
  std::ranges::sort(listing.folders, {}, &ClassFolder::path);
  sort_classes(listing.folders, &ClassFolder::name);
  return listing;
}

/// A folder's files are sorted, so those of one class lie together.
void part_by_file_names(Listing& listing, const fs::path& root) {
  std::vector<ClassFolder> parts;
  for (const ClassFolder& folder : listing.folders) {
    const std::string start = root / folder.path / "";
    for (int64_t file = folder.first_file; file < folder.first_file + folder.files; ++file) {
      std::string name = to_nfc(class_in_file_name(start + std::string(listing.files[file])));
      if (file == folder.first_file || parts.back().name != name)
        parts.push_back({folder.path, std::move(name), file, 0});
      ++parts.back().files;
    }
  }
  listing.folders = std::move(parts);
}

Listing list_classes(const FolderOptions& options, const DataOptions& data) {
  const bool by_name = options.class_from == from_file_name;
  Listing listing = list_images(options.path, {by_name, data.all_formats.value_or(true), options.class_depth});
  if (by_name) part_by_file_names(listing, options.path.path);
  std::erase_if(listing.folders, [&](const ClassFolder& one) { return is_ignored(one.name, options.ignore_labels); });
  options.path.place.require(!listing.folders.empty(), "'{}' has only classes that ignore_labels leaves out",
                             options.path.path);
  sort_classes(listing.folders, &ClassFolder::name);  // without "-1" they may all be numerals
  return listing;
}

class FolderDataset final : public ImageDataset {
 public:
  FolderDataset(const FolderOptions& options, const DatasetContext& context)
      : ImageDataset(context.data, options.augment),
        root_(options.path.path),
        listing_(list_classes(options, context.data)),
        has_cameras_(options.camera.has_value()) {
    for (ClassFolder& folder : listing_.folders) {
      // A class has several folders if they lie below it, or spell its accents in different ways.
      if (names_.empty() || names_.back() != folder.name) names_.emplace_back(folder.name);
      folder.label = std::ssize(names_) - 1;
      folder.first_sample = std::exchange(samples_, samples_ + folder.files);
      fingerprint_.add(folder.name).add(folder.files);
      for (int64_t file = 0; file < folder.files; ++file) fingerprint_.add(listing_.files[folder.first_file + file]);
    }
    for (int64_t index = 0; has_cameras_ && index < samples_; ++index) origin(index);  // refuses a name without one
    warn_of_marker_label(*this, context.key);
    if (!options.class_depth) warn_of_shared_ending(context.key);
  }

  std::string source() const override { return root_.string(); }
  int64_t size() const override { return samples_; }
  int64_t classes() const override { return std::ssize(names_); }
  std::string class_name(int64_t label) const override { return std::string(names_[label]); }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  int64_t label(int64_t index) const override { return folder_of(index).label; }

  Image image(int64_t index) const override { return read_image(origin(index).file, decoding()); }

  SampleOrigin origin(int64_t index) const override {
    const ClassFolder& folder = folder_of(index);
    const std::string file = root_ / folder.path / listing_.files[folder.first_file + index - folder.first_sample];
    return {.file = file, .camera = has_cameras_ ? camera_in_file_name(file) : ""};
  }

 private:
  void warn_of_shared_ending(const std::string& key) const {
    const std::string ending = shared_subfolders(*this);
    if (ending.empty()) return;
    const std::string_view name = names_.front().substr(0, names_.front().size() - ending.size());
    log_warning("{}: every class's name ends in {}. To name them as {}, set {}.class_depth={}.", root_, excerpt(ending),
                excerpt(name), key, 1 + std::ranges::count(name, '/'));
  }

  const ClassFolder& folder_of(int64_t index) const {
    return *std::prev(std::ranges::upper_bound(listing_.folders, index, {}, &ClassFolder::first_sample));
  }

  fs::path root_;
  Listing listing_;
  bool has_cameras_;
  int64_t samples_ = 0;
  std::vector<std::string_view> names_;  ///< By label. They lie in the listing.
  Fingerprint fingerprint_;
};

}  // namespace

std::vector<ImageFile> images_in_folder(const fs::path& folder) {
  const Listing listing = list_images({folder}, {.keeps_loose = true});
  std::vector<ImageFile> images;
  for (const ClassFolder& one : listing.folders) {
    for (int64_t file = 0; file < one.files; ++file) {
      images.push_back({folder / one.path / listing.files[one.first_file + file], one.name});
    }
  }
  return images;
}

DatasetPointer open_folder(const FolderOptions& options, const DatasetContext& context) {
  return as_configured(std::make_shared<FolderDataset>(options, context), context);
}

}  // namespace tessera
