#include <algorithm>
#include <bit>
#include <cmath>
#include <utility>

#include <tessera/core/error.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/sets/image_dataset.h>

namespace tessera {
namespace {

/// Calls `visit(pixel, byte)` on each pixel with a random byte, four to a word.
void with_random_bytes(std::vector<uint8_t>& pixels, RandomStream random, const auto& visit) {
  uint32_t word = 0;
  for (size_t index = 0; index < pixels.size(); ++index) {
    word = index % 4 == 0 ? random.word() : word >> 8;
    visit(pixels[index], static_cast<uint8_t>(word));
  }
}

class SyntheticDataset final : public ImageDataset {
 public:
  SyntheticDataset(const SyntheticOptions& options, const DatasetContext& context)
      : ImageDataset(context.data, options.augment),
        options_(options),
        shape_(layout().shape),
        prototypes_{.seed = context.seed, .purpose = purpose("synthetic prototypes")},
        noise_{.seed = context.seed, .purpose = purpose("synthetic noise"), .step = context.training ? 0U : 1U} {}

  std::string source() const override { return "synthetic"; }
  int64_t size() const override { return options_.samples; }
  int64_t classes() const override { return options_.classes; }
  bool has_numbered_classes() const override { return true; }
  int64_t label(int64_t index) const override { return index % options_.classes; }

  std::vector<LabelRange> empty_classes() const override {
    if (size() >= classes()) return {};
    return {{size(), classes()}};
  }

  uint64_t fingerprint() const override {
    Fingerprint fingerprint;
    fingerprint.add(size()).add(classes()).add(std::bit_cast<uint64_t>(options_.noise));
    return fingerprint.add(noise_.seed).add(noise_.step).value();
  }

  Image image(int64_t index) const override {
    Image image = prototype(label(index));
    const auto share = static_cast<int>(std::lround(256 * options_.noise));
    with_random_bytes(image.pixels, RandomStream(noise_, index), [share](uint8_t& pixel, uint8_t noise) {
      pixel = ((256 - share) * pixel + share * noise + 128) / 256;
    });
    return image;
  }

 private:
  /// A coarse grid, enlarged: being smooth, it survives a network's strides and a shift of a few pixels.
  Image prototype(int64_t label) const {
    constexpr int64_t cells = 6;
    Image grid(std::min(cells, shape_[1]), std::min(cells, shape_[2]), shape_[0]);
    with_random_bytes(grid.pixels, RandomStream(prototypes_, label),
                      [](uint8_t& pixel, uint8_t byte) { pixel = byte; });
    const Window window = whole(grid);
    return resize(std::move(grid), window, shape_[1], shape_[2]);
  }

  SyntheticOptions options_;
  Shape shape_;  ///< [C, H, W]
  RandomKey prototypes_;
  RandomKey noise_;
};

}  // namespace

DatasetPointer open_synthetic(const SyntheticOptions& options, const DatasetContext& context) {
  require<InputError>(options.classes >= 1, "{}.classes is {}, but must be at least 1", context.key, options.classes);
  return std::make_shared<SyntheticDataset>(options, context);
}

}  // namespace tessera
