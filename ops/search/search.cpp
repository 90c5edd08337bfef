#include <algorithm>

#include <tessera/core/autograd.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/search/search.h>
#include <tessera/ops/search/shortlist.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

TopK search(const Tensor& queries, const Tensor& gallery, int64_t k, const SearchOptions& options) {
  require_floating("search", queries);
  require_floating("search", gallery);
  require(queries.rank() == 2 && gallery.rank() == 2 && queries.size(1) == gallery.size(1),
          "search: needs queries [Q, D] and a gallery [N, D], but got {} and {}", queries, gallery);
  require(k >= 0, "search: cannot take the best {} rows", k);
  require(options.workspace >= 0, "search: the workspace is {}, but cannot be negative", options.workspace);

  const NoGrad no_grad;
  const Device device = queries.device();
  const DType dtype = queries.dtype() == DType::float64 ? DType::float64 : wide(gallery.dtype());
  const auto prepared = [&](const Tensor& rows) {
    const Tensor here = rows.contiguous().to(device).to(dtype);
    return options.similarity == Similarity::cosine ? normalize(here) : here;
  };

  // A GPU wants launches long enough to hide their tails; a CPU, tiles that its cache holds.
  const int64_t natural = device.is_cuda() ? 512 << 20 : 8 << 20;
  const int64_t workspace = options.workspace > 0 ? std::min(options.workspace, natural) : natural;
  const int64_t tile_queries = std::min<int64_t>(queries.size(0), 512);
  const int64_t row_bytes = std::max<int64_t>({tile_queries, gallery.size(1), 1}) * size_of(dtype);
  int64_t piece = std::max<int64_t>(workspace / row_bytes, 1);
  if (piece > 256) piece -= piece % 256;

  const Tensor x = prepared(queries);
  const int64_t total = gallery.size(0);
  Shortlist best(x.size(0), total, std::min(k, total), x.options());
  for (int64_t first = 0; first < total; first += piece) {
    const Candidates some{prepared(slice(gallery, 0, first, first + piece))};
    if (repays_screening(x, some, k)) {
      best.offer_best(screen_products(x, some, k, workspace), some.rows.size(0));
    } else {
      best.offer_products(x, some, workspace);
    }
  }
  return std::move(best).take();
}

}  // namespace tessera
