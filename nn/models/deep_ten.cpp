#include <tessera/nn/models/deep_ten.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/shape/shape.h>

namespace tessera::nn {

DeepTen::DeepTen(ResNetOptions backbone, DeepTenOptions options)
    : ResNetBackbone(std::move(backbone)),
      reduce_(add_module(
          "reduce", std::make_shared<Conv2d>(feature_channels(), options.reduced, 1, Conv2dOptions{.bias = false}))),
      reduce_bn_(add_module("reduce_bn", std::make_shared<BatchNorm>(options.reduced))),
      encoding_(add_module("encoding", std::make_shared<Encoding>(options.reduced, options.codewords,
                                                                  EncodingOptions{options.scale_init}))) {}

Tensor DeepTen::forward(const Tensor& images) {
  const Tensor encoded = encoding_(reduce_bn_.forward(reduce_(feature_maps(images)), {.relu = true}));
  return normalize(flatten(encoded, 1).to(wide(encoded.dtype())));
}

}  // namespace tessera::nn
