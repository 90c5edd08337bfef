#include <tessera/train/config/section.h>
#include <tessera/train/data/options.h>
#include <tessera/train/data/sets/file_names.h>
#include <tessera/train/data/sets/labels.h>

namespace tessera {

void describe_augment(config::Section& section, AugmentOptions& augment) {
  section.key("augment", augment, "Random changes to each image, drawn anew in each epoch.");
}

void DataOptions::check() const {
  places.size.require(size.size() == 1 || size.size() == 2, "needs one side or [height, width], but has {} values",
                      size.size());
  places.channels.require(channels == 1 || channels == 3, "needs 1 for grey or 3 for colour, but is {}", channels);
  const auto check_per_channel = [&](const config::Place& place, const std::vector<double>& values) {
    place.require(values.size() == 1 || std::ssize(values) == channels,
                  "needs one value or one per channel, but has {} where data.channels is {}", values.size(), channels);
  };
  check_per_channel(places.mean, mean);
  check_per_channel(places.std, std);
  check_per_channel(places.background, background);
  places.crop_share.require(!crop_share || fit == Fit::crop, "needs data.fit to be crop");
}

void describe(config::Section& section, DataOptions& options) {
  section.key("size", options.size, "The model's input in pixels: the side of a square, or [height, width].")
      .at_least(1)
      .at_most(16384)
      .locate(options.places.size);
  section.choice("fit", options.fit, {{"stretch", Fit::stretch}, {"crop", Fit::crop}, {"pad", Fit::pad}},
                 "What happens to an image of other proportions: it is stretched, cut to its centre, or padded.");
  section
      .key("crop_share", options.crop_share,
           "Resizes to `size` over this, and then cuts the centre, as timm's `crop_pct`. A random crop replaces it.")
      .at_least(0.1)
      .at_most(1)
      .locate(options.places.crop_share);
  section.choice("crop_rounding", options.crop_rounding, {{"down", CropRounding::down}, {"even", CropRounding::even}},
                 "How that cut's offset is rounded: down as in transformers, or to even as in timm and torchvision.");
  section.choice("interpolation", options.interpolation,
                 {{"bilinear", Interpolation::bilinear}, {"bicubic", Interpolation::bicubic}},
                 "The filter that resizes, as Pillow defines it.");
  section.choice(
      "scaled_decoding", options.scaled_decoding,
      {{"never", ScaledDecoding::never}, {"training", ScaledDecoding::training}, {"always", ScaledDecoding::always}},
      "When large JPEGs are decoded at a part of their size. Unless it is given, a new run takes `training`.");
  section.key("gpu_decoding", options.gpu_decoding, "Whether a GPU's JPEG engines do that scaled decoding in training.")
      .operational();
  section.key("channels", options.channels, "1 for grey, or 3 for colour.").locate(options.places.channels);
  section.key("mean", options.mean, "Subtracted from pixels in [0, 1]: one value, or one per channel.")
      .at_least(0)
      .at_most(1)
      .locate(options.places.mean);
  section.key("std", options.std, "Divides pixels once the mean is subtracted: one value, or one per channel.")
      .above(0)
      .locate(options.places.std);
  section.key("background", options.background, "The grey or colour behind transparency and padding; 1 is white.")
      .at_least(0)
      .at_most(1)
      .locate(options.places.background);
  section.key("max_pixels", options.max_pixels, "An image file with more pixels is refused.")
      .at_least(1)
      .at_most(1e12)
      .operational();
  section
      .key("all_formats", options.all_formats,
           "Whether a `folder` set takes GIF, TIFF and AVIF files. It does, unless its run began without them.")
      .operational();
  section
      .choice("on_error", options.on_error, {{"stop", OnError::stop}, {"skip", OnError::skip}},
              "Whether a sample that cannot be read ends the run, or is named and left out.")
      .operational();
  section.key("max_skipped", options.max_skipped, "The most samples of a set that `skip` leaves out.")
      .at_least(0)
      .operational();
  section.key("preload", options.preload, "Decodes each set once, and keeps it in memory. The results are the same.")
      .operational();
  section.key("batch_size", options.batch_size, "Samples per step, over all ranks.")
      .at_least(1)
      .locate(options.places.batch_size);
  section.key("workers", options.workers, "Threads that read samples, per rank. 0 chooses from the cores.")
      .at_least(0)
      .at_most(1024)
      .operational();
  section.check([&options] { options.check(); });
}

void describe(config::Section& section, AugmentOptions& options) {
  section.key("crop", options.crop, "A random window keeps at least this share of the area.").above(0).at_most(1);
  section
      .key("aspect", options.aspect,
           "That window's proportions vary by up to this factor each way. 1.33 gives the usual random resized crop.")
      .at_least(1)
      .at_most(100)
      .locate(options.aspect_place);
  section.key("shift", options.shift, "The most pixels that an image moves each way. Its edge is repeated.")
      .at_least(0)
      .at_most(16384);
  section.key("flip", options.flip, "Mirrors half of the images, left to right.");
  for (const auto& [name, reach] : {std::pair{"brightness", &options.brightness},
                                    {"contrast", &options.contrast},
                                    {"saturation", &options.saturation}}) {
    section.key(name, *reach, text("Multiplies the {} by a random factor within this distance of 1.", name))
        .at_least(0)
        .at_most(1);
  }
  section.key("hue", options.hue, "Turns the hue by up to this share of the circle each way.").at_least(0).at_most(0.5);
  section.key("rotate", options.rotate, "Turns the image by up to this many degrees each way.")
      .at_least(0)
      .at_most(180);
  section.key("erase", options.erase, "The share of images in which a random rectangle gets the colour `data.mean`.")
      .at_least(0)
      .at_most(1);
  section.check([&options] {
    options.aspect_place.require(options.aspect == 1 || options.crop < 1,
                                 "shapes the window of `crop`, which is 1. Lower that, for instance to 0.5.");
  });
}

void describe(config::Section& section, IdxOptions& options) {
  section.key("path", options.path, "The IDX file of images, plain or gzip.").required().operational();
  section.key("labels", options.labels, "The IDX file of labels. By default, the one beside `path` as MNIST names it.")
      .operational();
  describe_augment(section, options.augment);
}

void describe(config::Section& section, FolderOptions& options) {
  section.key("path", options.path, "The folder of class folders.").required().operational();
  section
      .key("class_depth", options.class_depth,
           "How many levels of folders name a class: 1 for `CLASS/images/`. By default, all.")
      .at_least(1)
      .operational();
  describe_file_names(section, options.class_from, options.camera);
  describe_ignored_labels(section, options.ignore_labels);
  describe_augment(section, options.augment);
}

void describe(config::Section& section, SyntheticOptions& options) {
  section.key("classes", options.classes, "The number of classes.").at_least(1);
  section.key("samples", options.samples, "The number of samples, which take the classes in turn.").at_least(1);
  section.key("noise", options.noise, "The share of each pixel that is noise.").at_least(0).at_most(1);
  describe_augment(section, options.augment);
}

}  // namespace tessera
