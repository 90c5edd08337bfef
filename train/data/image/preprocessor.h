#pragma once

#include <tessera/train/data/image/codec.h>
#include <tessera/train/data/options.h>

namespace tessera {

/// Makes images of any size into a model's input, as a run's options say.
class Preprocessor {
 public:
  /// Throws `InputError` if the options contradict each other.
  explicit Preprocessor(DataOptions data, const AugmentOptions& augment = {});

  SampleLayout layout() const { return {{data_.channels, data_.height(), data_.width()}}; }
  const DecodeOptions& decoding() const { return decoding_; }

  /// Converts the channels, crops, resizes, changes the colours and pads, then rotates, erases, shifts and flips.
  /// `input` has the layout's size.
  void apply(Image image, RandomStream& random, std::span<uint8_t> input) const;

  /// The least of `image` from which `apply` still makes the same inputs.
  Image reduced(Image image) const;

 private:
  Window choose_window(const Image& image, RandomStream& random) const;
  Image resized(Image image, const Window& window) const;

  DataOptions data_;
  AugmentOptions augment_;
  DecodeOptions decoding_;
};

}  // namespace tessera
