#include <cmath>

#include <tessera/core/random.h>
#include <tessera/nn/encoding.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/encoding/encoding.h>

namespace tessera::nn {

Encoding::Encoding(int64_t channels, int64_t codewords, EncodingOptions options) : options_(options) {
  require(channels > 0 && codewords > 0, "Encoding: needs channels and codewords, but got {} and {}", channels,
          codewords);
  codewords_ = add_parameter("codewords", zeros({codewords, channels}));
  scale_ = add_parameter("scale", zeros({codewords}), {.copy = ComputeCopy::none});
  reset_parameters();
}

void Encoding::reset_parameters() {
  const auto symmetric = [](const Tensor& like) { return (2 * rand(like.shape()) - 1) / std::sqrt(like.numel()); };
  const Tensor& scale = scale_.master();
  codewords_.master().copy_from(symmetric(codewords_.master()));
  scale.copy_from(options_.scale_init == ScaleInit::negative ? rand(scale.shape()) - 1 : symmetric(scale));
  codewords_.compute_copy();
}

Tensor Encoding::forward(const Tensor& x) { return encoding(x, codewords_.value(), scale_.value()); }

std::string Encoding::sizes() const {
  const Shape& shape = codewords_.master().shape();
  return text("(N x {}=>{}x{})", shape[1], shape[0], shape[1]);
}

Tensor EncodingP::forward(const Tensor& x) {
  const Tensor residuals = residual(descriptors_of(x), codewords().value());
  return aggregate(assign(residuals, scale().value()), residuals);
}

Tensor Aggregate::forward(const Tensor& assignment, const Tensor& residuals) const {
  return aggregate(assignment, residuals);
}

}  // namespace tessera::nn
