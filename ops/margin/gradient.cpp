#include <tessera/core/kernel/launch.h>
#include <tessera/ops/margin/gradient.h>
#include <tessera/ops/margin/gradient_kernels.h>
#include <tessera/ops/ops.h>

namespace tessera {
namespace {

void write_all_tiles(const ClassGradient& gradient, const Tensor& rows) {
  for (const Chunk chunk : gradient.layout().chunks)
    gradient.write_tile(chunk, {slice(rows, 0, chunk.begin, chunk.end)});
}

ClassGradient::Layout layout_of(const ClassRows& rows, int64_t width) {
  return {rows.sample(), rows.centres(), width, rows.unit(), rows.chunks()};
}

/// A bias's gradient whose product is left to the weight's update, if that comes first. Its bits do not depend on
/// whether the exponentials are kept.
class LateBiasGradient : public ProductGradient {
 public:
  LateBiasGradient(const std::shared_ptr<const Scores>& scores, const Tensor& inputs, const ScoreGradients& of)
      : ProductGradient(scores, inputs, of), scale_(ones({}, inputs.options())) {
    if (scores->are_kept()) return;
    product_ = empty({scores->rows().count(), 1}, inputs.options());  // now, while the weight is as it was scored
    for (const Chunk chunk : layout().chunks) multiply(chunk, {chunk.of(product_)});
  }

  void write_tile(Chunk chunk, const Destination& tile) const override {
    const Tensor own = empty_like(tile.tensor);
    ProductGradient::write_tile(chunk, {own});
    store(tile, own * scale_);
  }
  void rescale(const Tensor& factor) const override { store({scale_}, scale_ * factor); }
  Tensor finite_check() const override { return ProductGradient::finite_check() * scale_.to(DType::float64); }
  void require_current() const override {}

 private:
  Tensor scale_;
};

}  // namespace

void ClassGradient::materialize(const Destination& destination) const {
  require_current();
  const Tensor& whole = destination.tensor;
  const bool direct = whole.is_contiguous() && whole.dtype() == options_.dtype;
  const Tensor sum = direct ? whole : empty(whole.shape(), options_);
  if (!direct || !destination.add) sum.fill(0);
  for (const Chunk chunk : layout_.chunks) {
    Tensor tile = empty({chunk.size(), layout_.width}, options_);
    write_tile(chunk, {tile});
    tile = finish_tile(chunk, tile);
    dispatch_wide(options_.dtype, [&]<class A>() {
      kernel::for_each_row(options_.device, {chunk.size(), layout_.width},
                           kernel::AddToRows<A>{sum.data<A>(), tile.data<A>(), layout_.width, layout_.map(chunk)});
    });
  }
  if (!direct) store(destination, sum);
}

Tensor ClassGradient::finite_check() const {
  Tensor check = zeros({}, {DType::float64, options_.device});
  for (const Chunk chunk : layout_.chunks) {
    const Tensor tile = empty({chunk.size(), layout_.width}, options_);
    write_tile(chunk, {tile});
    check = check + sum(tile).to(DType::float64);
  }
  return check;
}

ProductGradient::ProductGradient(const std::shared_ptr<const Scores>& scores, const Tensor& inputs,
                                 const ScoreGradients& of, const std::shared_ptr<const ClassGradient>& bias)
    : ClassGradient(layout_of(scores->rows(), inputs.size(1)), inputs.options()),
      scores_(scores),
      others_(zeros({scores->columns(), inputs.size(1)}, scores->rows().narrow())),
      labels_(inputs * unsqueeze(of.label, 1)),
      common_(of.all.defined() ? sum(inputs * unsqueeze(of.all, 1), {0}, true) : Tensor{}),
      weight_version_(scores->rows().shard().weight.version()),
      bias_(std::dynamic_pointer_cast<const ProductGradient>(bias)) {
  store({slice(others_, 0, 0, scores->samples())}, inputs * unsqueeze(of.others, 1));
}

void ProductGradient::require_current() const {
  require(scores_->rows().shard().weight.version() == weight_version_,
          "{}: the weight has changed since backward, so its factored gradient is out of date; read grad() before the "
          "optimiser's step, and call zero_grad after it",
          scores_->rows().name());
}

void ProductGradient::rescale(const Tensor& factor) const {
  store({others_}, others_.to(factor.dtype()) * factor);
  store({labels_}, labels_ * factor);
  if (common_.defined()) store({common_}, common_ * factor);
}

// The exponentials are bounded, or else the features are not finite, and then neither are these factors.
Tensor ProductGradient::finite_check() const {
  return sum(others_).to(DType::float64) + sum(labels_).to(DType::float64);
}

void ProductGradient::multiply(Chunk chunk, const Destination& tile) const {
  const Tensor& factors = scores_->row_factors();
  if (!factors.defined()) return multiply_into(tile, scores_->exponentials(chunk), others_);
  const Tensor scaled = empty_like(tile.tensor);
  multiply_into({scaled}, scores_->exponentials(chunk), others_);
  store(tile, scaled / unsqueeze(chunk.of(factors), 1));
}

void ProductGradient::write_tile(Chunk chunk, const Destination& tile) const {
  product_.defined() ? store(tile, chunk.of(product_)) : multiply(chunk, tile);
  if (common_.defined()) store({tile.tensor, true}, common_);
  const int64_t samples = scores_->samples();
  const int64_t width = layout().width;
  dispatch_wide(labels_.dtype(), [&]<class A>() {
    // Few samples have work in a chunk, so each gets the largest team.
    kernel::for_each_row(labels_.device(), {samples, samples * width},
                         kernel::AddLabelTerms<A>{scores_->label_rows().data<int64_t>(), labels_.data<A>(), samples,
                                                  width, chunk.begin, chunk.size(), tile.tensor.data<A>()});
  });
}

Tensor ProductGradient::finish_tile(Chunk chunk, const Tensor& tile) const {
  return layout().unit ? normalize_gradient(scores_->rows().weights(chunk).to(tile.dtype()), tile) : tile;
}

void StoredGradient::rescale(const Tensor& factor) const { store({rows_}, rows_.to(factor.dtype()) * factor); }

void StoredGradient::write_tile(Chunk chunk, const Destination& tile) const {
  store(tile, slice(rows_, 0, chunk.begin, chunk.end));
}

std::shared_ptr<const ClassGradient> bias_gradient(const std::shared_ptr<const Scores>& scores,
                                                   const ScoreGradients& of) {
  const ClassRows& rows = scores->rows();
  const Tensor inputs = ones({scores->samples(), 1}, rows.wide());
  if (rows.suits_hopper() && rows.centres() == 1) return std::make_shared<LateBiasGradient>(scores, inputs, of);
  const Tensor of_centres = empty({rows.count(), 1}, rows.wide());
  write_all_tiles(ProductGradient(scores, inputs, of), of_centres);
  return std::make_shared<StoredGradient>(ClassGradient::Layout{rows.sample(), 1, 1, false, {{0, rows.slots()}}},
                                          sum(reshape(of_centres, {rows.slots(), rows.centres()}), {1}, true));
}

std::shared_ptr<const ClassGradient> join_samples(const std::vector<const ClassGradient*>& parts, int64_t classes,
                                                  TensorOptions options) {
  std::vector<Tensor> samples;
  samples.reserve(parts.size());
  for (const ClassGradient* part : parts) samples.push_back(part->layout().sample);
  ClassGradient::Layout layout = parts.front()->layout();
  layout.sample = concatenate(samples);
  const Tensor rows = empty({layout.sample.numel() * layout.centres, layout.width}, options);
  const int64_t chunk_size = layout.chunks.front().size();
  layout.chunks = cut_into_chunks(rows.size(0), chunk_size);

  const Tensor slot_of_class = full({classes}, -1, layout.sample.options());
  int64_t first = 0;
  for (const ClassGradient* part : parts) {
    const int64_t slots = part->layout().sample.numel();
    const int64_t width = layout.centres * layout.width;
    write_all_tiles(*part, slice(rows, 0, first * layout.centres, (first + slots) * layout.centres));
    dispatch_wide(options.dtype, [&]<class A>() {
      kernel::for_each_row(options.device, {slots, width},
                           kernel::JoinSlots<A>{layout.sample.data<int64_t>(), rows.data<A>(), width, first,
                                                slot_of_class.data<int64_t>()});
    });
    first += slots;
  }
  return std::make_shared<StoredGradient>(layout, rows);
}

}  // namespace tessera
