#include <cmath>

#include <tessera/ops/ops.h>
#include <tessera/train/tasks/gaze/network.h>

namespace tessera::gaze {
namespace {

Tensor first_embedding(const Grid& grid, int64_t width) {
  const int64_t inputs = grid.values_per_patch() + 1;
  return (rand({grid.count(), inputs, width}) - 0.5) / std::sqrt(static_cast<double>(inputs));
}

Tensor widened(const Tensor& x) { return x.to(wide(x.dtype())); }

}  // namespace

Network::Network(const NetworkOptions& options)
    : grid_(options.grid),
      embedding_(add_parameter("embedding", first_embedding(grid_, options.width))),
      trunk_(add_module("trunk", std::make_shared<nn::Sequential>())),
      classes_(add_module("classes", std::make_shared<nn::Linear>(options.width, options.classes))),
      actions_(add_module("actions", std::make_shared<nn::Linear>(options.width, grid_.count() + 1))) {
  trunk_.add<nn::ReLU>();
  for (int64_t layer = 0; layer < options.depth; ++layer) {
    trunk_.add<nn::Linear>(options.width, options.width);
    trunk_.add<nn::ReLU>();
  }
}

Tensor Network::embed(const Tensor& images) const {
  const auto& [channels, rows, columns, patch] = grid_;
  const int64_t batch = images.size(0);
  const Tensor squares = permute(reshape(images, {batch, channels, rows, patch, columns, patch}), {2, 4, 0, 1, 3, 5});
  const Tensor pixels = reshape(squares, {grid_.count(), batch, grid_.values_per_patch()});
  const Tensor inputs = concatenate({pixels, ones({grid_.count(), batch, 1}, images.options())}, 2);
  return transpose(matmul(inputs, embedding_.value()), 0, 1);
}

Network::Scores Network::score(const Tensor& embeddings, const Tensor& seen) {
  const Tensor features = trunk_(matmul(seen.to(embeddings.dtype()), embeddings));
  return {widened(classes_(features)), widened(actions_(features))};
}

Tensor Network::classify(const Tensor& embeddings, const Gazing& gazing) {
  const Shape shape{embeddings.size(0), gazing.positions.size(1), embeddings.size(2)};
  const Tensor glimpses = gather(embeddings, 1, expand(unsqueeze(maximum(gazing.positions, 0), 2), shape));
  return widened(classes_(trunk_(sum(where(unsqueeze(gazing.padded, 2), 0, glimpses), {1}))));
}

}  // namespace tessera::gaze
