#include <tessera/core/kernel/launch.h>
#include <tessera/train/data/batch.h>
#include <tessera/train/data/batch_kernels.h>

namespace tessera {

Batch Batch::to(Device device) const {
  const auto moved = [&](const Tensor& tensor) { return tensor.defined() ? tensor.to(device) : tensor; };
  Batch batch{moved(inputs), moved(labels)};
  for (const auto& [name, tensor] : extras) batch.extras[name] = moved(tensor);
  for (const Batch& inner : nested) batch.nested.push_back(inner.to(device));
  return batch;
}

Tensor normalize_images(const Tensor& images, const std::vector<double>& mean, const std::vector<double>& deviation,
                        DType dtype) {
  require(images.dtype() == DType::uint8 && images.rank() == 4 && images.size(1) >= 1 &&
              images.size(1) <= kernel::max_image_channels,
          "normalize_images: needs uint8 [B, C, H, W] with 1 to {} channels, but got {}", kernel::max_image_channels,
          images);
  require(is_floating(dtype), "normalize_images: the result must be floating, but {} was asked for", dtype);
  const int64_t channels = images.size(1);
  for (const int64_t count : {std::ssize(mean), std::ssize(deviation)}) {
    require(count == 1 || count == channels, "normalize_images: got {} means and {} deviations for {} channels",
            mean.size(), deviation.size(), channels);
  }

  const Tensor pixels = images.channels_last();
  const Tensor result = empty_strided(images.shape(), channels_last_strides(images.shape()), {dtype, images.device()});
  dispatch_floating(dtype, [&]<class T>() {
    kernel::NormalizePixels<T> normalize{result.data<T>(), pixels.data<uint8_t>(), channels};
    for (int64_t channel = 0; channel < channels; ++channel) {
      normalize.centre[channel] = 255 * mean[channel % mean.size()];
      normalize.scale[channel] = 1 / (255 * deviation[channel % deviation.size()]);
    }
    kernel::for_each_index(images.device(), images.numel() / channels, normalize);
  });
  return result;
}

}  // namespace tessera
