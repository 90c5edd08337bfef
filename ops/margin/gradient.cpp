#include <tessera/core/kernel/launch.h>
#include <tessera/ops/elementwise/elementwise.h>
#include <tessera/ops/margin/gradient.h>
#include <tessera/ops/margin/kernels.h>
#include <tessera/ops/matmul/matmul.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

ClassGradient::ClassGradient(std::shared_ptr<const Scores> scores, const Tensor& inputs, const Tensor& of_others,
                             const Tensor& of_label)
    : scores_(std::move(scores)),
      others_(zeros({scores_->columns(), inputs.size(1)}, rows().narrow())),
      labels_(inputs * unsqueeze(of_label, 1)),
      weight_version_(rows().shard().weight.version()) {
  store({slice(others_, 0, 0, scores_->samples())}, inputs * unsqueeze(of_others, 1));
}

void ClassGradient::require_current() const {
  require(rows().shard().weight.version() == weight_version_,
          "{}: the weight has changed since backward, so its factored gradient is out of date; read grad() before the "
          "optimiser's step, and call zero_grad after it",
          rows().name());
}

void ClassGradient::write_tile(Chunk chunk, const Destination& tile) const {
  multiply_into(tile, scores_->exponentials(chunk), others_);
  const int64_t samples = scores_->samples();
  const int64_t width = labels_.size(1);
  dispatch_wide(labels_.dtype(), [&]<class A>() {
    kernel::for_each_row(labels_.device(), {samples, samples + width},
                         kernel::AddLabelTerms<A>{scores_->label_rows().data<int64_t>(), labels_.data<A>(), samples,
                                                  width, chunk.begin, chunk.size(), tile.tensor.data<A>()});
  });
}

void ClassGradient::materialize(const Destination& destination) const {
  require_current();
  const Tensor whole = destination.tensor.rank() == 1 ? unsqueeze(destination.tensor, 1) : destination.tensor;
  for (const Chunk chunk : rows().chunks()) {
    Tensor tile = empty({chunk.size(), labels_.size(1)}, rows().wide());
    write_tile(chunk, {tile});
    if (rows().unit()) tile = normalize_gradient(slice(rows().shard().weight, 0, chunk.begin, chunk.end), tile);
    store({slice(whole, 0, chunk.begin, chunk.end), destination.add}, tile);
  }
}

}  // namespace tessera
