#pragma once

#include <tessera/nn/layers.h>
#include <tessera/train/utilities/gazing.h>

namespace tessera::gaze {

/// An image as squares of `patch` pixels a side, numbered row by row.
struct Grid {
  int64_t channels;
  int64_t rows;
  int64_t columns;
  int64_t patch;

  int64_t count() const { return rows * columns; }
  int64_t values_per_patch() const { return channels * patch * patch; }
};

struct NetworkOptions {
  Grid grid;
  int64_t width;
  int64_t depth;
  int64_t classes;
};

/// Every position has a linear map of its own from pixels to an embedding. What has been seen is the sum of those
/// patches' embeddings, in any order. From it an MLP scores the classes, and the actions: each patch, and then
/// stopping.
class Network : public nn::Module {
 public:
  explicit Network(const NetworkOptions& options);

  /// [B, N, width], from normalised images [B, C, H, W].
  Tensor embed(const Tensor& images) const;

  struct Scores {
    Tensor classes;
    Tensor actions;
  };
  /// For G views of each image, whose patches are marked in the bool `seen` [B, G, N]. Scores are at least float32.
  Scores score(const Tensor& embeddings, const Tensor& seen);
  /// The class scores [B, classes] of one view of each image.
  Tensor classify(const Tensor& embeddings, const Gazing& gazing);

  std::string describe() const override { return "gaze"; }

 private:
  Grid grid_;
  nn::Parameter embedding_;  // [N, values per patch + 1, width]; the last row tells that the position was seen
  nn::Sequential& trunk_;
  nn::Linear& classes_;
  nn::Linear& actions_;
};

}  // namespace tessera::gaze
