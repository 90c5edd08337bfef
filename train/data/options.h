// The options of a config's `data` section, and the built-in types of data set.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tessera/core/device.h>
#include <tessera/train/config/values.h>
#include <tessera/train/data/dataset.h>
#include <tessera/train/data/image/image.h>

namespace tessera {

namespace config {
class Section;
}

/// How an image gets the size of the model's input when their proportions differ.
enum class Fit { stretch, crop, pad };

/// Where the centre is cut when an odd number of pixels is left: transformers rounds down, and timm to even.
enum class CropRounding { down, even };

/// Which sets have their large JPEGs decoded at a part of their size. A run turns `training` into one of the others.
enum class ScaledDecoding { never, training, always };

/// What becomes of a sample that cannot be read.
enum class OnError { stop, skip };

/// The keys of `data` that all of a run's sets share.
struct DataOptions {
  std::vector<int64_t> size{112};  ///< The side of a square, or the height and the width.
  Fit fit = Fit::stretch;
  int64_t channels = 3;
  std::vector<double> mean{0.5};  ///< Of pixels in [0, 1]: one value, or one per channel.
  std::vector<double> std{0.5};
  std::vector<double> background{1};  ///< Likewise: what shows through transparency, and around a padded image.
  int64_t max_pixels = int64_t{1} << 27;
  OnError on_error = OnError::stop;
  int64_t max_skipped = 1000;
  bool preload = false;
  int64_t batch_size = 128;
  int64_t workers = 0;    ///< 0 chooses from the cores that this process may use.
  bool augmented = true;  ///< No key: whether a set heeds its `augment`, which the held-out part of one does not.

  /// Where the keys that later checks look at were written.
  struct Places {
    config::Place size{.key = "data.size"};
    config::Place channels{.key = "data.channels"};
    config::Place batch_size{.key = "data.batch_size"};
    config::Place mean{.key = "data.mean"};
    config::Place std{.key = "data.std"};
    config::Place background{.key = "data.background"};
    config::Place crop_share{.key = "data.crop_share"};
  } places;

  /// Whether folders' GIF, TIFF and AVIF files are samples. They are, unless a run's config says otherwise.
  std::optional<bool> all_formats;
  Interpolation interpolation = Interpolation::bilinear;
  /// Makes `Fit::crop` cut whole pixels from the image at `size` over this, unless `augment.crop` chooses the window.
  std::optional<double> crop_share;
  CropRounding crop_rounding = CropRounding::down;
  ScaledDecoding scaled_decoding = ScaledDecoding::never;
  bool gpu_decoding = true;
  Device decoding_device = Device::cpu();  ///< No key: a run sets it for its training set, under `gpu_decoding`.

  /// Throws `InputError` if the keys do not agree with each other.
  void check() const;
  int64_t height() const { return size.front(); }
  int64_t width() const { return size.back(); }
};

struct AugmentOptions {
  double crop = 1;    ///< A random window keeps at least this share of the area.
  int64_t shift = 0;  ///< Moves the image by up to this many pixels each way, repeating its edge.
  bool flip = false;  ///< Mirrors half of the images.
  double aspect = 1;  ///< The proportions of `crop`'s window vary by up to this factor each way.
  /// Each is multiplied by a random factor within this distance of 1.
  double brightness = 0;
  double contrast = 0;
  double saturation = 0;
  double hue = 0;  ///< Turns the hue by up to this share of the circle each way.
  config::Place aspect_place;
  double rotate = 0;  ///< Turns the image by up to this many degrees each way.
  double erase = 0;   ///< The share of images in which a random rectangle gets the mean colour.
};

/// What opening a set may need besides the options of its type. Every type has an opener of the form
/// `DatasetPointer(const ItsOptions&, const DatasetContext&)`, which throws `InputError` for what it cannot use.
struct DatasetContext {
  DataOptions data;
  std::string key = "data.train";  ///< The set's place in the config, for messages.
  uint64_t seed = 0;
  bool training = true;
  /// Where a set may keep what it derives, such as an index; empty if there is no run. The folder may not exist yet,
  /// and all ranks open their sets at once, so write aside and rename.
  std::filesystem::path run_folder;
};

struct IdxOptions {
  config::Path path;
  config::Path labels;  ///< If empty, `path` with "labels-idx1" for "images-idx3".
  AugmentOptions augment;
};

/// Images and labels in the format of MNIST, plain or compressed by gzip.
DatasetPointer open_idx(const IdxOptions& options, const DatasetContext& context);

struct FolderOptions {
  config::Path path;
  AugmentOptions augment;
  std::optional<int64_t> class_depth;  ///< How many folders below `path` name a class, if not all.
  std::vector<std::string> ignore_labels;
  std::string class_from = "folder";  ///< Or "file_name".
  std::optional<std::string> camera;  ///< Only "file_name".
};

/// Image files in one folder per class, at any depth. A class is named by its path below `path`.
DatasetPointer open_folder(const FolderOptions& options, const DatasetContext& context);

struct SyntheticOptions {
  int64_t classes = 10;
  int64_t samples = 1000;
  double noise = 0.5;  ///< The share of each pixel that is noise.
  AugmentOptions augment;
};

/// Noisy copies of one random picture per class, made on demand. Sets of one seed share the pictures, and a set for
/// evaluation has other noise than one for training.
DatasetPointer open_synthetic(const SyntheticOptions& options, const DatasetContext& context);

void describe(config::Section& section, DataOptions& options);
void describe(config::Section& section, AugmentOptions& options);
/// Gives a set's section the key `augment`.
void describe_augment(config::Section& section, AugmentOptions& augment);
void describe(config::Section& section, IdxOptions& options);
void describe(config::Section& section, FolderOptions& options);
void describe(config::Section& section, SyntheticOptions& options);

}  // namespace tessera
