// An IDX file is two zero bytes, a type, a count of axes, each axis's size, and the elements. Numbers are big-endian.
#include <algorithm>
#include <array>
#include <cerrno>
#include <system_error>
#include <utility>

#include <zlib.h>

#include <tessera/core/error.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/image_dataset.h>
#include <tessera/train/files/refusals.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr uint8_t byte_type = 0x08;
constexpr uint8_t int32_type = 0x0C;

/// zlib tells by the content whether a file is compressed, and passes a plain one through.
class IdxFile {
 public:
  explicit IdxFile(config::Path path) : path_(std::move(path)), file_(open(), gzclose) {
    const std::vector<uint8_t> magic = read(4);
    if (magic[0] != 0 || magic[1] != 0 || magic[2] < byte_type || magic[3] == 0) refuse_other_form();
    type_ = magic[2];
    for (int axis = 0; axis < magic[3]; ++axis) shape_.push_back(unsigned_in(read(4), std::endian::big));
  }

  uint8_t type() const { return type_; }
  const Shape& shape() const { return shape_; }

  [[noreturn]] void refuse(const std::string& reason) const {
    path_.place.fail("cannot read '{}': {}", path_.path, reason);
  }

  std::vector<uint8_t> read_elements() {
    int64_t bytes = type_ == int32_type ? 4 : 1;
    for (const int64_t size : shape_) {
      if (size == 0) refuse(text("its shape {} holds nothing", shape_));
      if (size > INT64_MAX / bytes) refuse(text("its shape {} is too large", shape_));
      bytes *= size;
    }
    require_room_for(bytes);
    std::vector<uint8_t> elements = read(bytes);
    uint8_t extra = 0;  // reading past the end also makes zlib compare its checksum
    if (read_some(&extra, 1) > 0) refuse(text("it holds more than its shape {} accounts for", shape_));
    return elements;
  }

 private:
  gzFile open() const {
    std::error_code ignored;
    if (fs::is_directory(path_.path, ignored)) refuse("it is a folder, but an IDX file is needed");
    gzFile file = gzopen(path_.path.c_str(), "rb");
    if (file == nullptr) refuse(std::generic_category().message(errno));
    return file;
  }

  int64_t read_some(uint8_t* to, int64_t count) {
    const int got = gzread(file_.get(), to, static_cast<unsigned>(count));
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) refuse(std::generic_category().message(errno));
    if (status == Z_BUF_ERROR) refuse("it is cut short");
    if (status != Z_OK) refuse("its gzip data is damaged");
    return got;
  }

  [[noreturn]] void refuse_other_form() {
    std::array<uint8_t, 512> start{};
    gzrewind(file_.get());
    refuse(other_form(to_letters({start.data(), static_cast<size_t>(read_some(start.data(), start.size()))}),
                      "an IDX file"));
  }

  /// Refuses what the header promises, if the file or the memory cannot hold it.
  void require_room_for(int64_t bytes) const {
    constexpr int64_t best_compression = 1032;  // deflate's
    std::error_code unknown;                    // of a pipe, whose size is then the largest number
    const uintmax_t stored = fs::file_size(path_.path, unknown);
    if (std::cmp_greater(bytes / (gzdirect(file_.get()) != 0 ? 1 : best_compression), stored))
      refuse("it is cut short");
    try {
      require_memory_for(bytes, 1, "bytes");
    } catch (const InputError& reason) {
      refuse(reason.what());
    }
  }

  /// Fills piece by piece, so that a wrong header touches no more memory than the file fills.
  std::vector<uint8_t> read(int64_t count) {
    std::vector<uint8_t> bytes;
    bytes.reserve(count);
    while (std::ssize(bytes) < count) {
      const int64_t piece = std::min<int64_t>(count - std::ssize(bytes), 1 << 20);
      bytes.resize(bytes.size() + piece);
      if (read_some(&*(bytes.end() - piece), piece) < piece) refuse("it is cut short");
    }
    return bytes;
  }

  config::Path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  uint8_t type_ = 0;
  Shape shape_;
};

/// The labels of "train-images-idx3-ubyte.gz" are "train-labels-idx1-ubyte", with or without ".gz".
config::Path labels_beside(const config::Path& images, const std::string& key) {
  std::string name = images.path.filename().string();
  const size_t word = name.rfind("images");
  images.place.require(word != std::string::npos, "cannot tell the labels file from the name '{}'. Set {}.labels.",
                       name, key);
  name.replace(word, 6, "labels");
  if (const size_t axes = name.find("idx3", word); axes != std::string::npos) name.replace(axes, 4, "idx1");
  const std::string other = name.ends_with(".gz") ? name.substr(0, name.size() - 3) : name + ".gz";
  const fs::path folder = images.path.parent_path();
  for (const std::string& candidate : {name, other}) {
    std::error_code ignored;
    if (fs::exists(folder / candidate, ignored)) return {folder / candidate, images.place};
  }
  images.place.fail("found no labels file '{}'. Set {}.labels.", folder / name, key);
}

std::vector<int32_t> read_labels(IdxFile file, int64_t count) {
  if (file.shape().size() != 1 || (file.type() != byte_type && file.type() != int32_type)) {
    file.refuse(text("labels must be a list of bytes or 32-bit integers, but it has the shape {} and type {:#04x}",
                     file.shape(), file.type()));
  }
  if (file.shape()[0] != count) file.refuse(text("it has {} labels for {} images", file.shape()[0], count));
  const std::vector<uint8_t> bytes = file.read_elements();
  std::vector<int32_t> labels(count);
  for (int64_t index = 0; index < count; ++index) {
    labels[index] = file.type() == byte_type ? bytes[index] : signed_in({&bytes[4 * index], 4}, std::endian::big);
    if (labels[index] < Dataset::no_label) file.refuse(text("sample {} has the label {}", index, labels[index]));
  }
  return labels;
}

class IdxDataset final : public ImageDataset {
 public:
  IdxDataset(const IdxOptions& options, const DatasetContext& context)
      : ImageDataset(context.data, options.augment), path_(options.path.path) {
    IdxFile images(options.path);
    shape_ = images.shape();
    if (shape_.size() == 3) shape_.push_back(1);
    if (images.type() != byte_type || shape_.size() != 4 || (shape_[3] != 1 && shape_[3] != 3)) {
      images.refuse(
          text("images must be bytes of shape [N, H, W] or [N, H, W, 3], but it has the shape {} and type {:#04x}",
               images.shape(), images.type()));
    }
    pixels_ = images.read_elements();
    const config::Path labels = options.labels.empty() ? labels_beside(options.path, context.key) : options.labels;
    labels_ = read_labels(IdxFile(labels), shape_[0]);
    classes_ = int64_t{std::ranges::max(labels_)} + 1;

    for (const int64_t size : shape_) fingerprint_.add(size);
    for (const int32_t label : labels_) fingerprint_.add(label);
    fingerprint_.add(crc32_z(0, pixels_.data(), pixels_.size()));
  }

  std::string source() const override { return path_.string(); }
  int64_t size() const override { return shape_[0]; }
  int64_t classes() const override { return classes_; }
  bool has_numbered_classes() const override { return true; }
  uint64_t fingerprint() const override { return fingerprint_.value(); }
  int64_t label(int64_t index) const override { return labels_[index]; }
  SampleOrigin origin(int64_t index) const override { return {path_, index}; }

  std::vector<LabelRange> empty_classes() const override {
    std::vector<bool> used(classes_);
    for (const int32_t label : labels_) {
      if (label != no_label) used[label] = true;
    }
    return unused_labels(used);
  }

  Image image(int64_t index) const override {
    Image image(shape_[1], shape_[2], shape_[3]);
    std::copy_n(&pixels_[index * image.pixels.size()], image.pixels.size(), image.pixels.data());
    return image;
  }

 private:
  fs::path path_;
  Shape shape_;  ///< [N, H, W, C]
  std::vector<uint8_t> pixels_;
  std::vector<int32_t> labels_;
  int64_t classes_ = 0;
  Fingerprint fingerprint_;
};

}  // namespace

DatasetPointer open_idx(const IdxOptions& options, const DatasetContext& context) {
  return std::make_shared<IdxDataset>(options, context);
}

}  // namespace tessera
