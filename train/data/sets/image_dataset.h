#pragma once

#include <mutex>
#include <optional>

#include <tessera/train/data/image/preprocessor.h>

namespace tessera {

/// A base for sets of images, which only have to load them.
class ImageDataset : public Dataset {
 public:
  SampleLayout layout() const final { return preprocessor_.layout(); }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const final {
    preprocessor_.apply(kept_.empty() ? image(index) : kept(index), random, input);
    return label(index);
  }

  /// The sample as it is stored, of any size, grey or in colour.
  virtual Image image(int64_t index) const = 0;
  int64_t label(int64_t index) const override = 0;

  /// From now on each image is loaded only once. It must come before any reading.
  void keep_in_memory() { kept_ = std::vector<Kept>(size()); }
  /// After that, what is kept of a sample. It is loaded if need be.
  const Image& kept(int64_t index) const {
    Kept& slot = kept_[index];
    const std::scoped_lock lock(slot.mutex);
    if (!slot.image) slot.image = preprocessor_.reduced(image(index));
    return *slot.image;
  }

 protected:
  ImageDataset(const DataOptions& data, const AugmentOptions& augment) : preprocessor_(data, augment) {}

  const DecodeOptions& decoding() const { return preprocessor_.decoding(); }

 private:
  struct Kept {
    std::mutex mutex;
    std::optional<Image> image;
  };

  Preprocessor preprocessor_;
  mutable std::vector<Kept> kept_;
};

}  // namespace tessera
