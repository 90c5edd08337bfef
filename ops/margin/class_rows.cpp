#include <algorithm>
#include <cmath>
#include <numbers>

#include <tessera/core/kernel/geometry.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/margin/class_rows.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/shape/shape.h>

namespace tessera {

ClassRows::ClassRows(const Tensor& features, const ClassShard& shard, const HeadOptions& options)
    : shard_(shard), options_(options) {
  check(features);
  narrow_ = (shard.compute_copy.defined() ? shard.compute_copy : shard.weight).dtype();
  shard_.weight = shard.weight.to(tessera::wide(narrow_)).contiguous();
  if (shard.bias.defined()) shard_.bias = shard.bias.to(tessera::wide(narrow_)).contiguous();
  if (shard.classes == 0) shard_.classes = count();
  require(count() > 0 && shard_.first >= 0 && shard_.first + count() <= shard_.classes,
          "{}: a shard of {} rows from class {} on does not fit {} classes", name(), count(), shard_.first,
          shard_.classes);
  cut(features.size(0));
}

void ClassRows::check(const Tensor& features) const {
  const Tensor& weight = shard_.weight;
  require_floating(name(), features);
  require_floating(name(), weight);
  require_rank(name(), "the weight", weight, 2);
  require(
      features.rank() >= 2 && element_count({features.shape().begin() + 1, features.shape().end()}) == weight.size(1),
      "{}: each sample of the features, {}, needs as many values as a row of the weight, {}", name(), features, weight);
  require(tessera::wide(features.dtype()) == tessera::wide(weight.dtype()) && features.device() == weight.device(),
          "{}: needs one precision and one device, but got {} and {}", name(), features, weight);
  if (shard_.bias.defined()) {
    require(!unit(), "{}: takes no bias", name());
    require_exactly(name(), "the bias", shard_.bias, {weight.size(0)}, weight.options());
  }
  if (shard_.compute_copy.defined()) {
    require(weight.dtype() == DType::float32, "{}: a compute copy needs a float32 weight, but got {}", name(), weight);
    require_exactly(name(), "the compute copy", shard_.compute_copy, weight.shape(),
                    {DType::bfloat16, weight.device()});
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
}

void ClassRows::cut(int64_t samples) {
  // A GPU wants launches long enough to hide their tails; a CPU, chunks that its cache holds.
  const int64_t natural = wide().device.is_cuda() ? 512 << 20 : 8 << 20;
  const int64_t budget = options_.workspace > 0 ? std::min(options_.workspace, natural) : natural;
  const int64_t row_bytes = (samples + kernel::pack_width) * size_of(narrow_) + width() * size_of(wide().dtype);
  int64_t rows = std::max<int64_t>(budget / row_bytes, 1);
  if (rows > 256) rows -= rows % 256;
  for (int64_t begin = 0; begin < count(); begin += rows) chunks_.push_back({begin, std::min(begin + rows, count())});
}

Tensor ClassRows::operand(Chunk chunk) const {
  if (shard_.compute_copy.defined()) return slice(shard_.compute_copy.detach(), 0, chunk.begin, chunk.end);
  const Tensor rows = slice(shard_.weight.detach(), 0, chunk.begin, chunk.end);
  return (unit() ? normalize(rows) : rows).to(narrow_);
}

Tensor ClassRows::prepare(const Tensor& features) const {
  const Tensor flat = flatten(features, 1).to(wide().dtype).contiguous();
  return unit() ? normalize(flat) : flat;
}

}  // namespace tessera
