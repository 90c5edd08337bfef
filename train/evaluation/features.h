#pragma once

#include <tessera/nn/module.h>
#include <tessera/train/data/options.h>

namespace tessera {

/// What `network` makes of a batch's `inputs`, which are on its device: [B, features] in its compute type. Pixels are
/// first normalised as `data` says. A graph can replay it.
Tensor features_of(nn::Layer& network, const Tensor& inputs, const DataOptions& data);

/// The same in at least float32. With `flip`, each row is the mean of an image's features and its mirror image's.
Tensor wide_features_of(nn::Layer& network, const Tensor& inputs, const DataOptions& data, bool flip);

}  // namespace tessera
