#include <algorithm>
#include <cmath>
#include <numbers>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/hopper/hopper.h>
#include <tessera/ops/margin/class_rows.h>
#include <tessera/ops/margin/sampling.h>
#include <tessera/ops/ops.h>

namespace tessera {

std::vector<Chunk> cut_into_chunks(int64_t count, int64_t size) {
  std::vector<Chunk> chunks;
  for (int64_t begin = 0; begin < count; begin += size) chunks.push_back({begin, std::min(begin + size, count)});
  return chunks;
}

std::pair<Shape, TensorOptions> unit_rows_of(const Tensor& weight) {
  Shape shape = weight.shape();
  if (weight.dtype() != DType::bfloat16) return {shape, {DType::bfloat16, weight.device()}};
  shape.back() = 1;
  return {shape, wide_options(weight)};
}

ClassRows::ClassRows(const Tensor& features, const ClassShard& shard, const HeadOptions& options, const Tensor& labels,
                     const Sampling& sampling)
    : shard_(shard), options_(options) {
  check(features);
  narrow_ = options.precision.value_or((shard.compute_copy.defined() ? shard.compute_copy : shard.weight).dtype());
  shard_.weight = (options.precision ? shard.weight : shard.weight.to(tessera::wide(narrow_))).contiguous();
  if (shard.bias.defined()) shard_.bias = shard.bias.to(tessera::wide(narrow_)).contiguous();
  const int64_t own = shard.weight.size(0);
  if (shard.classes == 0) shard_.classes = own;
  require(own > 0 && shard_.first >= 0 && shard_.first + own <= shard_.classes,
          "{}: a shard of {} rows from class {} on does not fit {} classes", name(), own, shard_.first, shard_.classes);
  if (labels.defined())
    require_exactly(name(), "the labels", labels, {features.size(0)}, {DType::int64, features.device()});
  if (sampling.rate != 1) sample_ = sample_classes(labels, shard_, sampling);
  cut(features.size(0));
}

ClassRows ClassRows::detached() const {
  ClassRows rows = *this;
  for (Tensor* tensor : {&rows.shard_.weight, &rows.shard_.bias, &rows.shard_.compute_copy}) {
    if (tensor->defined()) *tensor = tensor->detach();
  }
  return rows;
}

void ClassRows::check(const Tensor& features) const {
  const Tensor& weight = shard_.weight;
  require_floating(name(), features);
  require_floating(name(), weight);
  require(weight.rank() == 2 || (weight.rank() == 3 && weight.size(1) > 0),
          "{}: the weight must be [rows, D] or [rows, centres, D], but is {}", name(), weight);
  require(features.rank() >= 2 && element_count({features.shape().begin() + 1, features.shape().end()}) == width(),
          "{}: each sample of the features, {}, needs as many values as a row of the weight, {}", name(), features,
          weight);
  require(tessera::wide(features.dtype()) == tessera::wide(weight.dtype()) && features.device() == weight.device(),
          "{}: needs one precision and one device, but got {} and {}", name(), features, weight);
  if (shard_.bias.defined()) {
    require(!unit(), "{}: takes no bias", name());
    require_exactly(name(), "the bias", shard_.bias, {weight.size(0)},
                    {options_.precision ? DType::float32 : weight.dtype(), weight.device()});
  }
  if (options_.precision) {
    require(
        weight.dtype() == DType::bfloat16 && is_floating(*options_.precision) && options_.precision != DType::float64,
        "{}: a precision is bfloat16 or float32, beside a bfloat16 weight, but got {} and {}", name(),
        *options_.precision, weight);
  }
  if (shard_.compute_copy.defined()) {
    require(shard_.compute_copy.is_contiguous(), "{}: the compute copy must be contiguous", name());
    require(weight.dtype() == DType::float32 || (options_.precision && unit()),
            "{}: a compute copy needs a float32 weight, but got {}", name(), weight);
    const auto [shape, options] = unit_rows_of(weight);
    require_exactly(name(), "the compute copy", shard_.compute_copy, shape, options);
  }

  const HeadOptions& o = options_;
  require(0 <= o.label_smoothing && o.label_smoothing <= 1, "{}: label_smoothing is {}, but must lie in [0, 1]", name(),
          o.label_smoothing);
  require(o.workspace >= 0, "{}: the workspace is {}, but cannot be negative", name(), o.workspace);
  if (!unit()) return;
  require(o.scale > 0 && std::isfinite(o.scale), "{}: the scale is {}, but must be positive", name(), o.scale);
  require(0 <= o.margin && o.margin < std::numbers::pi, "{}: the margin is {}, but must lie in [0, pi)", name(),
          o.margin);
  require(std::isfinite(o.cos_margin), "{}: cos_margin is {}, but must be finite", name(), o.cos_margin);
  require(0 <= o.angle_clearance && o.angle_clearance < std::numbers::pi / 2,
          "{}: angle_clearance is {}, but must lie in [0, pi / 2)", name(), o.angle_clearance);
}

bool ClassRows::suits_hopper() const {
  const bool fits = width() % 8 == 0 && width() <= kernel::widest_scored_row && centres() <= kernel::scored_rows;
  const bool whole_packs = kernel::is_aligned(shard_.weight.raw()) && kernel::is_aligned(shard_.compute_copy.raw());
  return options_.hopper_kernels && narrow_ == DType::bfloat16 && fits && whole_packs && count() < int64_t{1} << 30 &&
         kernel::is_hopper(wide().device);
}

void ClassRows::cut(int64_t samples) {
  // A GPU wants launches long enough to hide their tails; a CPU, chunks that its cache holds.
  const int64_t natural = wide().device.is_cuda() ? 1 << 30 : 8 << 20;
  const int64_t budget = options_.workspace > 0 ? std::min(options_.workspace, natural) : natural;
  const int64_t row_bytes = (samples + kernel::pack_width) * size_of(narrow_) + width() * size_of(wide().dtype);
  int64_t slots = std::max<int64_t>(budget / row_bytes / centres(), 1);
  if (slots > 256) slots -= slots % 256;
  chunks_ = cut_into_chunks(count(), slots * centres());
}

Tensor ClassRows::take(const Tensor& rows, Chunk chunk) const {
  if (!sample_.defined()) return rows.as_strided({chunk.size(), width()}, {width(), 1}, chunk.begin * width());
  Tensor taken = empty({chunk.size(), width()}, rows.options());
  const int64_t row_bytes = width() * size_of(rows.dtype());
  const auto copy = [&]<class Word>(Word* to) {
    const int64_t words = row_bytes / static_cast<int64_t>(sizeof(Word));
    kernel::for_each_row(rows.device(), {chunk.size(), words},
                         kernel::GatherRows<Word>{to, static_cast<const Word*>(rows.raw()), words, map(chunk)});
  };
  const bool whole_packs = kernel::is_aligned(rows.raw()) && row_bytes % sizeof(kernel::WideWord) == 0;
  whole_packs ? copy(static_cast<kernel::WideWord*>(taken.raw())) : copy(static_cast<uint16_t*>(taken.raw()));
  return taken;
}

Tensor ClassRows::operand(Chunk chunk) const {
  if (shard_.compute_copy.defined() && !options_.precision) return take(shard_.compute_copy, chunk);
  const Tensor rows = narrow_ == DType::bfloat16 ? weights(chunk) : weights(chunk).to(narrow_);
  return (unit() ? normalize(rows) : rows).to(narrow_);
}

Tensor ClassRows::inverse_lengths() const {
  const bool usable = options_.precision && shard_.compute_copy.defined() && !sample_.defined();
  return usable ? flatten(shard_.compute_copy) : Tensor{};
}

Tensor ClassRows::offsets() const {
  Tensor of_slots = shard_.bias.defined() ? shard_.bias.detach() : Tensor{};
  if (sample_.defined()) {
    const Tensor used = of_slots.defined() ? index_select(of_slots, 0, maximum(sample_, 0)) : zeros({}, wide());
    of_slots = where(sample_ >= 0, used, -std::numeric_limits<double>::infinity());
  }
  return of_slots.defined() ? flatten(expand(unsqueeze(of_slots, 1), {slots(), centres()})) : of_slots;
}

Tensor ClassRows::prepare(const Tensor& features) const {
  const Tensor flat = flatten(features, 1).to(wide().dtype).contiguous();
  return unit() ? normalize(flat) : flat;
}

}  // namespace tessera
