#include <tessera/core/allocator.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/margin/hopper_kernels.h>
#include <tessera/ops/margin/score_kernels.h>
#include <tessera/ops/margin/scores.h>
#include <tessera/ops/ops.h>

namespace tessera {
namespace {

/// Up to this scale e^logit, and a sum of billions of them, fits a float unshifted, so no pass looks for a maximum.
constexpr double largest_unshifted_scale = 64;

bool needs_shift(const ClassRows& rows) { return !rows.unit() || rows.scale() > largest_unshifted_scale; }

/// The usual head, whose exponentials need neither a shift nor a floor.
bool is_plain(const ClassRows& rows) { return !needs_shift(rows) && rows.options().label_smoothing == 0; }

bool worth_keeping(const ClassRows& rows, int64_t bytes) {
  if (rows.chunks().size() == 1) return true;
  const int64_t tile = rows.chunks().front().size() * rows.width() * size_of(rows.wide().dtype);
  const int64_t workspace = rows.options().workspace;
  return bytes + tile <= (workspace > 0 ? workspace : available_memory(rows.wide().device) / 2);
}

kernel::SampleStatistics* as_statistics(const Tensor& tensor) {
  return static_cast<kernel::SampleStatistics*>(tensor.raw());
}

}  // namespace

Scores::Scores(ClassRows rows, const Tensor& features, const Tensor& labels, bool differentiable)
    : rows_(std::move(rows)), features_(features.detach()), offsets_(rows_.offsets()), floor_(zeros({}, rows_.wide())) {
  const Device device = features.device();
  const int64_t padded = kernel::divide_up(samples(), kernel::pack_width) * kernel::pack_width;
  narrow_features_ = zeros({padded, rows_.width()}, rows_.narrow());
  store({slice(narrow_features_, 0, 0, samples())}, features_);
  label_rows_ = full({padded}, -1, {DType::int64, device});
  shifts_ = zeros({padded}, rows_.wide());
  statistics_ = empty({1, samples(), sizeof(kernel::SampleStatistics) / sizeof(double)}, {DType::float64, device});
  if (differentiable && worth_keeping(rows_, rows_.count() * padded * size_of(rows_.narrow().dtype))) {
    kept_ = empty({rows_.count(), padded}, rows_.narrow());
  }

  const ClassShard& shard = rows_.shard();
  const Tensor scored =
      rows_.sample().defined() ? sum(rows_.sample() >= 0) : full({}, rows_.slots(), label_rows_.options());
  const auto in_range =
      kernel::range_check(device, shard.classes, "classify: the label {} is neither -1 nor in [0, {})");
  dispatch_floating(shard.weight.dtype(), [&]<class S>() {
    using A = Wide<S>;
    kernel::for_each_row(device, {samples(), rows_.width()},
                         kernel::ScoreLabels<S>{features_.data<A>(), labels.data<int64_t>(), shard.weight.data<S>(),
                                                shard.bias.data<A>(), rows_.width(), shard.first, shard.weight.size(0),
                                                rows_.map({}), scored.data<int64_t>(), rows_.unit(), in_range,
                                                label_rows_.data<int64_t>(), as_statistics(statistics_)});
  });
}

Tensor Scores::measure(const Tensor& mixture) {
  if (needs_shift(rows_)) {
    for (const Chunk chunk : rows_.chunks()) {
      exponentiate(chunk, products(chunk, rows_.operand(chunk)), /*measure_only=*/true, statistics_);
    }
  }
  score_chunks(needs_shift(rows_) && kept_.defined(), statistics_, mixture);
  return statistics_;
}

void Scores::smooth(const Tensor& results, const Tensor& mixture) {
  dispatch_wide(shifts_.dtype(), [&]<class A>() {
    kernel::for_each_index(shifts_.device(), samples(),
                           kernel::ShiftToNormaliser<A>{static_cast<const kernel::SampleResult*>(results.raw()),
                                                        shifts_.data<A>(), floor_.data<A>()});
  });
  if (kept_.defined() || mixture.defined()) score_chunks(false, {}, mixture);
}

Tensor Scores::exponentials(Chunk chunk) const {
  return are_kept() ? room_for(chunk) : compute(chunk, rows_.operand(chunk), {});
}

void Scores::score_chunks(bool products_are_kept, const Tensor& statistics, const Tensor& mixture) const {
  for (const Chunk chunk : rows_.chunks()) {
    const Tensor operand = rows_.operand(chunk);
    const Tensor scores = products_are_kept ? room_for(chunk) : compute(chunk, operand, statistics);
    if (products_are_kept) exponentiate(chunk, scores, /*measure_only=*/false, statistics);
    multiply_into({mixture, chunk.begin > 0}, transpose(scores), operand);
  }
}

Tensor Scores::room_for(Chunk chunk) const {
  return are_kept() ? slice(kept_, 0, chunk.begin, chunk.end) : empty({chunk.size(), columns()}, rows_.narrow());
}

Tensor Scores::compute(Chunk chunk, const Tensor& operand, const Tensor& statistics) const {
  if (rows_.suits_hopper() && is_plain(rows_) && rows_.centres() == 1 && samples() > 0) {
    return compute_on_hopper(chunk, operand, statistics);
  }
  const Tensor scores = products(chunk, operand);
  exponentiate(chunk, scores, /*measure_only=*/false, statistics);
  return scores;
}

Tensor Scores::compute_on_hopper(Chunk chunk, const Tensor& operand, const Tensor& statistics) const {
  const Tensor scores = room_for(chunk);
  if constexpr (kernel::with_cuda) {
    const Device device = scores.device();
    const int64_t parts = kernel::exponential_parts(device, chunk.size(), columns());
    const Tensor others = empty({columns(), parts}, rows_.wide());
    const Tensor best = empty_like(others);
    kernel::launch_on_hopper(device, {.rows = operand.data<bfloat16>(),
                                      .features = narrow_features_.data<bfloat16>(),
                                      .count = static_cast<int>(chunk.size()),
                                      .columns = static_cast<int>(columns()),
                                      .width = static_cast<int>(rows_.width()),
                                      .first_row = chunk.begin,
                                      .label_rows = label_rows_.data<int64_t>(),
                                      .offsets = offsets_.defined() ? offsets_.data<float>() + chunk.begin : nullptr,
                                      .scale = static_cast<float>(rows_.scale()),
                                      .exponentials = scores.data<bfloat16>(),
                                      .others = others.data<float>(),
                                      .best = best.data<float>(),
                                      .parts = static_cast<int>(parts)});
    kernel::for_each_row(device, {statistics.defined() ? samples() : 0, parts},
                         kernel::FoldChunk<float>{others.data<float>(), best.data<float>(), nullptr, parts, false,
                                                  as_statistics(statistics), shifts_.data<float>()});
  }
  return scores;
}

Tensor Scores::products(Chunk chunk, const Tensor& operand) const {
  const Tensor scores = room_for(chunk);
  multiply_into({scores}, operand, transpose(narrow_features_));
  const int64_t* labels = label_rows_.data<int64_t>();
  dispatch_floating(scores.dtype(), [&]<class T>() {
    if (rows_.centres() == 1) {
      kernel::for_each_index(scores.device(), samples(),
                             kernel::HideLabels<T>{scores.data<T>(), columns(), chunk.begin, chunk.size(), labels});
    } else {
      kernel::for_each_row(
          scores.device(), {chunk.size() / rows_.centres(), columns()},
          kernel::KeepClosestCentres<T>{scores.data<T>(), columns(), rows_.centres(), chunk.begin, labels});
    }
  });
  return scores;
}

void Scores::exponentiate(Chunk chunk, const Tensor& scores, bool measure_only, const Tensor& statistics) const {
  const Device device = scores.device();
  const auto cut = kernel::cut_columns(device, chunk.size(), columns(), {scores.raw()});
  const Tensor partials = empty({3, columns(), cut.parts}, rows_.wide());
  const bool plain = is_plain(rows_);
  dispatch_floating(scores.dtype(), [&]<class T>() {
    using A = Wide<T>;
    const auto part = [&](int index) { return partials.data<A>() + index * columns() * cut.parts; };
    const auto run = [&]<bool Plain>(std::bool_constant<Plain>) {
      const A* offsets = offsets_.defined() ? offsets_.data<A>() + chunk.begin : nullptr;
      kernel::for_each_column(
          device, cut,
          kernel::Exponentiate<T, Plain>{scores.data<T>(), measure_only, shifts_.data<A>(), offsets, A(rows_.scale()),
                                         floor_.data<A>(), part(0), part(1), part(2)});
    };
    plain ? run(std::true_type{}) : run(std::false_type{});
    if (!statistics.defined()) return;
    kernel::for_each_row(device, {samples(), cut.parts},
                         kernel::FoldChunk<A>{part(0), part(1), plain ? nullptr : part(2), cut.parts, measure_only,
                                              as_statistics(statistics), shifts_.data<A>()});
  });
}

}  // namespace tessera
