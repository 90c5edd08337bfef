#include <tessera/core/allocator.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/margin/hopper_kernels.h>
#include <tessera/ops/margin/score_kernels.h>
#include <tessera/ops/margin/scores.h>
#include <tessera/ops/ops.h>
#include <tessera/ops/reduce/row_sum.h>

namespace tessera {
namespace {

/// Up to this scale e^logit, and a sum of billions of them, fits a float unshifted, so no pass looks for a maximum.
constexpr double largest_unshifted_scale = 64;

bool needs_shift(const ClassRows& rows) { return !rows.unit() || rows.scale() > largest_unshifted_scale; }

/// The usual head, whose exponentials need neither a shift nor a floor.
bool is_plain(const ClassRows& rows) { return !needs_shift(rows) && !rows.smooths_by_floor(); }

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
    : rows_(std::move(rows)),
      features_(features.detach()),
      offsets_(rows_.offsets()),
      floor_(zeros({}, rows_.wide())),
      on_hopper_(rows_.suits_hopper() && !rows_.smooths_by_floor() && samples() > 0),
      row_factors_(on_hopper_ ? rows_.inverse_lengths() : Tensor{}) {
  const Device device = features.device();
  const int64_t padded = kernel::round_up(samples(), kernel::pack_width);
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
  if (rows_.smooths_by_sum()) row_sum_ = zeros({rows_.width()}, rows_.wide());
  if (needs_shift(rows_)) find_shifts();
  score_chunks(stale_.defined() ? Tally::stale : Tally::all, mixture);
  if (rows_.smooths_by_sum()) total_logits();
  return statistics_;
}

// Any shift within a wide band around the best logit is as exact as that logit. So the kernel that cannot keep its
// scores guesses one, and only runs again if it then finds the best logit outside the band.
void Scores::find_shifts() {
  if (!on_hopper_) {
    for (const Chunk chunk : rows_.chunks())
      exponentiate(chunk, products(chunk, operand(chunk)), /*measure_only=*/true, Tally::all);
    return;
  }
  shifts_.fill(std::max(rows_.scale() - largest_unshifted_scale, 0.0));
  for (const Chunk chunk : rows_.chunks()) compute_on_hopper(chunk, operand(chunk), Tally::all);
  stale_ = empty({samples()}, {DType::boolean, shifts_.device()});
  kernel::for_each_index(shifts_.device(), samples(),
                         kernel::CheckShifts{largest_unshifted_scale, as_statistics(statistics_), shifts_.data<float>(),
                                             stale_.data<bool>()});
}

void Scores::smooth(const Tensor& results, const Tensor& mixture) {
  dispatch_wide(shifts_.dtype(), [&]<class A>() {
    kernel::for_each_index(shifts_.device(), samples(),
                           kernel::ShiftToNormaliser<A>{static_cast<const kernel::SampleResult*>(results.raw()),
                                                        shifts_.data<A>(), floor_.data<A>()});
  });
  if (kept_.defined() || mixture.defined()) score_chunks(Tally::none, mixture);
}

Tensor Scores::exponentials(Chunk chunk) const {
  return are_kept() ? room_for(chunk) : compute(chunk, operand(chunk), Tally::none);
}

Tensor Scores::operand(Chunk chunk) const {
  return row_factors_.defined() ? rows_.weights(chunk) : rows_.operand(chunk);
}

void Scores::score_chunks(Tally tally, const Tensor& mixture) const {
  const bool products_are_kept = tally == Tally::all && needs_shift(rows_) && are_kept();
  const bool kernel_mixes =
      on_hopper_ && tally == Tally::all && rows_.centres() == 1 && rows_.width() <= kernel::widest_mixed_row;
  const bool in_place = row_factors_.defined() || rows_.has_whole_operand();
  for (const Chunk chunk : rows_.chunks()) {
    const Tensor rows = operand(chunk);
    const Destination sums{mixture, chunk.begin > 0};
    if (kernel_mixes) {
      compute_on_hopper(chunk, rows, tally, sums);
    } else {
      const Tensor scores = products_are_kept ? room_for(chunk) : compute(chunk, rows, tally);
      if (products_are_kept) exponentiate(chunk, scores, /*measure_only=*/false, tally);
      multiply_into(sums, transpose(scores), rows);
    }
    if (row_sum_.defined() && !in_place) store({row_sum_, true}, sum_of_rows(rows, chunk.of(row_factors_)));
  }
  if (row_sum_.defined() && in_place) store({row_sum_, true}, sum_of_rows(operand({0, rows_.count()}), row_factors_));
}

void Scores::total_logits() const {
  const Tensor biases = rows_.shard().bias.defined()
                            ? sum(where(offsets_ > -std::numeric_limits<double>::infinity(), offsets_, 0))
                            : zeros({}, rows_.wide());
  dispatch_wide(row_sum_.dtype(), [&]<class A>() {
    kernel::for_each_row(row_sum_.device(), {samples(), rows_.width()},
                         kernel::TotalLogits<A>{features_.data<A>(), row_sum_.data<A>(), biases.data<A>(),
                                                rows_.width(), rows_.scale(), as_statistics(statistics_)});
  });
}

Tensor Scores::room_for(Chunk chunk) const {
  return are_kept() ? slice(kept_, 0, chunk.begin, chunk.end) : empty({chunk.size(), columns()}, rows_.narrow());
}

Tensor Scores::compute(Chunk chunk, const Tensor& operand, Tally tally) const {
  if (on_hopper_) return compute_on_hopper(chunk, operand, tally);
  const Tensor scores = products(chunk, operand);
  exponentiate(chunk, scores, /*measure_only=*/false, tally);
  return scores;
}

Tensor Scores::compute_on_hopper(Chunk chunk, const Tensor& operand, Tally tally, const Destination& mixture) const {
  const Tensor scores = room_for(chunk);
  if constexpr (kernel::with_cuda) {
    const Device device = scores.device();
    const auto centres = static_cast<int>(rows_.centres());
    const kernel::Scoring scoring{.queries = narrow_features_.data<bfloat16>(),
                                  .rows = operand.data<bfloat16>(),
                                  .query_count = static_cast<int>(columns()),
                                  .count = static_cast<int>(chunk.size()),
                                  .width = static_cast<int>(rows_.width()),
                                  .factors = chunk.of(row_factors_).data<float>(),
                                  .offsets = chunk.of(offsets_).data<float>(),
                                  .tile_rows = kernel::scored_rows / centres * centres};
    const int64_t parts = kernel::scoring_parts(device, scoring);
    const Tensor others = empty({samples(), parts}, rows_.wide());
    const Tensor best = empty_like(others);
    const Tensor mixtures = mixture.wanted() ? empty({parts, columns(), rows_.width()}, rows_.wide()) : Tensor{};
    const bool* stale = tally == Tally::stale ? stale_.data<bool>() : nullptr;
    kernel::launch_on_hopper(device, scoring,
                             {.samples = static_cast<int>(samples()),
                              .centres = centres,
                              .first_row = chunk.begin,
                              .label_rows = label_rows_.data<int64_t>(),
                              .scale = static_cast<float>(rows_.scale()),
                              .shifts = shifts_.data<float>(),
                              .stale = are_kept() ? stale : nullptr,
                              .exponentials = scores.data<bfloat16>(),
                              .others = others.data<float>(),
                              .best = best.data<float>(),
                              .mixtures = mixtures.data<float>()});
    if (mixture.wanted()) store(mixture, sum(mixtures, {0}));
    kernel::for_each_row(device, {tally != Tally::none ? samples() : 0, parts},
                         kernel::FoldChunk<float>{others.data<float>(), best.data<float>(), nullptr, parts, false,
                                                  as_statistics(statistics_), shifts_.data<float>(), stale});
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

void Scores::exponentiate(Chunk chunk, const Tensor& scores, bool measure_only, Tally tally) const {
  const Device device = scores.device();
  const auto cut = kernel::cut_columns(device, chunk.size(), columns(), {scores.raw()});
  const Tensor partials = empty({3, columns(), cut.parts}, rows_.wide());
  const bool plain = is_plain(rows_);
  dispatch_floating(scores.dtype(), [&]<class T>() {
    using A = Wide<T>;
    const auto part = [&](int index) { return partials.data<A>() + index * columns() * cut.parts; };
    const auto run = [&]<bool Plain>(std::bool_constant<Plain>) {
      const A* offsets = chunk.of(offsets_).data<A>();
      kernel::for_each_column(
          device, cut,
          kernel::Exponentiate<T, Plain>{scores.data<T>(), measure_only, shifts_.data<A>(), offsets, A(rows_.scale()),
                                         floor_.data<A>(), part(0), part(1), part(2)});
    };
    plain ? run(std::true_type{}) : run(std::false_type{});
    if (tally == Tally::none) return;
    kernel::for_each_row(device, {samples(), cut.parts},
                         kernel::FoldChunk<A>{part(0), part(1), plain ? nullptr : part(2), cut.parts, measure_only,
                                              as_statistics(statistics_), shifts_.data<A>()});
  });
}

}  // namespace tessera
