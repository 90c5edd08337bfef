#include <tessera/ops/ops.h>
#include <tessera/train/data/batch.h>
#include <tessera/train/evaluation/features.h>

namespace tessera {
namespace {

Tensor mirrored(const Tensor& images) {
  require<InputError>(images.rank() == 4, "only images can be flipped, but a batch of these samples is {}", images);
  const int64_t width = images.size(3);
  return index_select(images, 3, static_cast<double>(width - 1) - arange(width, images.device()));
}

}  // namespace

Tensor features_of(nn::Layer& network, const Tensor& inputs, const DataOptions& data) {
  const DType dtype = network.compute_options().dtype;
  const bool pixels = inputs.dtype() == DType::uint8;
  return network(pixels ? normalize_images(inputs, data.mean, data.std, dtype) : inputs.to(dtype));
}

Tensor wide_features_of(nn::Layer& network, const Tensor& inputs, const DataOptions& data, bool flip) {
  const auto run = [&](const Tensor& batch) {
    return features_of(network, batch, data).to(wide(network.compute_options().dtype));
  };
  return flip ? (run(inputs) + run(mirrored(inputs))) / 2 : run(inputs);
}

}  // namespace tessera
