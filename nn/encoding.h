#pragma once

#include <tessera/nn/module.h>

namespace tessera::nn {

enum class ScaleInit {
  symmetric,  ///< Uniform in +-1 / sqrt(K), as in Deep TEN.
  negative    ///< Uniform in (-1, 0), as in the later papers.
};

struct EncodingOptions {
  ScaleInit scale_init = ScaleInit::symmetric;
};

/// The Encoding layer of Deep TEN, from [B, D, N] or [B, D, H, W] to [B, K, D]. Its parameters are "codewords" [K, D]
/// and "scale" [K].
class Encoding : public Layer {
 public:
  Encoding(int64_t channels, int64_t codewords, EncodingOptions options = {});
  Tensor forward(const Tensor& x) override;
  std::string describe() const override { return "Encoding" + sizes(); }

  /// Draws both parameters anew. Codewords are uniform in +-1 / sqrt(K * D).
  void reset_parameters();

  const Parameter& codewords() const { return codewords_; }
  const Parameter& scale() const { return scale_; }

 protected:
  std::string sizes() const;

 private:
  EncodingOptions options_;
  Parameter codewords_;
  Parameter scale_;
};

/// The same layer, composed from `residual`, `assign` and `aggregate`. It holds all B * N * K * D residuals.
class EncodingP : public Encoding {
 public:
  using Encoding::Encoding;
  Tensor forward(const Tensor& x) override;
  std::string describe() const override { return "EncodingP" + sizes(); }
};

/// `aggregate` as a module: from assignments [B, N, K] and residuals [B, N, K, D] to [B, K, D].
class Aggregate : public Module {
 public:
  Tensor forward(const Tensor& assignment, const Tensor& residuals) const;
  Tensor operator()(const Tensor& assignment, const Tensor& residuals) const { return forward(assignment, residuals); }
  std::string describe() const override { return "Aggregate"; }

  /// There are none to draw.
  void reset_parameters() {}
};

}  // namespace tessera::nn
