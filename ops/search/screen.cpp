#include <algorithm>
#include <numeric>

#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/ops.h>
#include <tessera/ops/rows.h>
#include <tessera/ops/search/hopper_kernels.h>
#include <tessera/ops/search/screen.h>
#include <tessera/ops/search/screen_kernels.h>

namespace tessera {
namespace {

using kernel::divide_up;
using kernel::round_up;
using kernel::screen_group;

template <class T>
TensorOptions key_options(Device device) {
  return {dtype_of<kernel::SortKey<T>>(), device};
}

/// As keys that sort as they do.
Tensor group_maxima(const Tensor& scores) {
  return dispatch(scores.dtype(), [&]<class T>() {
    const int64_t width = scores.size(1);
    Tensor maxima = empty({scores.size(0), divide_up(width, screen_group)}, key_options<T>(scores.device()));
    const bool packed = kernel::is_aligned(scores.raw()) && width * sizeof(T) % 16 == 0;
    kernel::for_each_index(
        scores.device(), maxima.numel(),
        kernel::GroupMaxima<T>{scores.data<T>(), width, maxima.size(1), packed, maxima.data<kernel::SortKey<T>>()});
    return maxima;
  });
}

Tensor rising_columns(const Tensor& scores, int64_t k) {
  const int64_t rows = scores.size(0);
  const int64_t width = scores.size(1);
  const bool in_groups = width > std::max<int64_t>(2 * k * screen_group, 2048);
  const Tensor groups = in_groups ? rising_columns(group_maxima(scores), k) : Tensor{};
  const int64_t count = in_groups ? k * screen_group : width;
  Tensor columns = empty({rows, k}, {DType::int64, scores.device()});
  dispatch(scores.dtype(), [&]<class T>() {
    using Select = kernel::SelectBest<T>;
    const Tensor room = empty({rows, count + 2 * Select::segments}, key_options<T>(scores.device()));
    kernel::for_each_row(scores.device(), {rows, 4 * count},  // it goes over them many times
                         Select{scores.data<T>(), width, groups.data<int64_t>(), count, k,
                                room.data<typename Select::Key>(), columns.data<int64_t>()});
  });
  return columns;
}

bool has_fused_maxima(const Tensor& rows) {
  return kernel::is_hopper(rows.device()) && rows.size(1) <= kernel::widest_scored_row && rows.size(0) < 1 << 30;
}

/// Of the scores of bfloat16 rows, as float32. Any groups after the last are -infinity.
Tensor product_maxima(const Tensor& queries, const Candidates& candidates) {
  const Tensor& rows = candidates.rows;
  if constexpr (kernel::with_cuda) {
    if (has_fused_maxima(rows)) {
      const int64_t groups = divide_up(rows.size(0), kernel::scored_rows) * (kernel::scored_rows / screen_group);
      Tensor maxima = empty({queries.size(0), groups}, wide_options(rows));
      kernel::take_group_maxima(rows.device(),
                                {.queries = queries.data<bfloat16>(),
                                 .rows = rows.data<bfloat16>(),
                                 .query_count = static_cast<int>(queries.size(0)),
                                 .count = static_cast<int>(rows.size(0)),
                                 .width = static_cast<int>(rows.size(1)),
                                 .factors = candidates.factors.data<float>(),
                                 .offsets = candidates.offsets.data<float>()},
                                maxima.data<float>(), groups);
      return maxima;
    }
  }
  const Tensor scores = all_scores(queries, candidates);
  Tensor maxima = empty({scores.size(0), divide_up(scores.size(1), screen_group)}, scores.options());
  const Tensor keys = group_maxima(scores);
  kernel::for_each_index(keys.device(), keys.numel(), kernel::ValuesOfKeys{keys.data<int32_t>(), maxima.data<float>()});
  return maxima;
}

/// The best k of the rows in each query's `groups`.
TopK best_in_groups(const Tensor& queries, const Candidates& candidates, const Tensor& groups, int64_t k) {
  const Tensor& rows = candidates.rows;
  const Tensor scores = empty({groups.size(0), groups.size(1) * screen_group}, wide_options(rows));
  const Tensor columns = empty(scores.shape(), groups.options());
  const auto score = [&]<class T, int Width>(T, std::integral_constant<int, Width>) {
    kernel::for_each_row(rows.device(), {scores.numel(), rows.size(1) / Width},
                         kernel::ScoreGroups<T, Width>{queries.data<T>(), rows.data<T>(), rows.size(0), rows.size(1),
                                                       candidates.factors.data<float>(),
                                                       candidates.offsets.data<float>(), groups.data<int64_t>(),
                                                       scores.size(1), scores.data<float>(), columns.data<int64_t>()});
  };
  if (rows.dtype() == DType::bfloat16) {
    score(bfloat16{}, std::integral_constant<int, 8>{});
  } else {
    rows.size(1) % 4 == 0 ? score(0.F, std::integral_constant<int, 4>{}) : score(0.F, std::integral_constant<int, 1>{});
  }
  const TopK best = screen_scores(scores, k);
  return {best.values, gather(columns, 1, best.indices)};
}

/// Joins `find(begin, end)` over blocks of queries, of which each query takes `bytes` of the workspace.
TopK in_blocks(int64_t queries, int64_t bytes, int64_t workspace, const std::function<TopK(int64_t, int64_t)>& find) {
  constexpr int64_t round = 2 * kernel::scored_queries;
  int64_t block = std::max<int64_t>(workspace / bytes, 1);
  if (block >= queries) return find(0, queries);
  if (block > round) block -= block % round;
  std::vector<Tensor> values;
  std::vector<Tensor> columns;
  for (int64_t begin = 0; begin < queries; begin += block) {
    const TopK best = find(begin, std::min(begin + block, queries));
    values.push_back(best.values);
    columns.push_back(best.indices);
  }
  return {concatenate(values), concatenate(columns)};
}

int64_t bytes_to_screen(const Tensor& rows, int64_t groups) {
  const int64_t scores = has_fused_maxima(rows) ? divide_up(rows.size(0), screen_group) : rows.size(0);
  return 4 * scores + 16 * groups * screen_group;
}

int64_t groups_to_score(const Tensor& rows, int64_t k) { return rows.dtype() == DType::bfloat16 ? k : 2 * k + 16; }

struct RoundedRows {
  explicit RoundedRows(const Tensor& x)
      : rows(empty({x.size(0), round_up(x.size(1), kernel::pack_width)}, {DType::bfloat16, x.device()})),
        lengths(empty({x.size(0)}, x.options())),
        errors(empty_like(lengths)) {
    kernel::for_each_row(x.device(), rows_of(x),
                         kernel::RoundRows{x.data<float>(), x.size(1), rows.size(1), rows.data<bfloat16>(),
                                           lengths.data<float>(), errors.data<float>()});
  }

  Tensor rows;
  Tensor lengths;
  Tensor errors;
};

/// Replaces what was found for the queries that are not `proven`.
TopK mend(const TopK& found, const Tensor& proven, const Tensor& queries, const Tensor& rows, int64_t workspace) {
  const std::vector<int64_t> flags = proven.to_vector<int64_t>();
  std::vector<int64_t> doubtful;
  std::vector<int64_t> sources(flags.size());
  for (int64_t query = 0; query < std::ssize(flags); ++query) {
    sources[query] = flags[query] != 0 ? query : std::ssize(flags) + std::ssize(doubtful);
    if (flags[query] == 0) doubtful.push_back(query);
  }
  if (doubtful.empty()) return found;
  const Tensor again = index_select(queries, 0, from_values(doubtful).to(rows.device()));
  const TopK exact = in_blocks(again.size(0), 4 * rows.size(0), workspace, [&](int64_t begin, int64_t end) {
    return screen_scores(all_scores(slice(again, 0, begin, end), {rows}), found.values.size(1));
  });
  const Tensor from = from_values(sources).to(rows.device());
  return {index_select(concatenate({found.values, exact.values}), 0, from),
          index_select(concatenate({found.indices, exact.indices}), 0, from)};
}

TopK screen_by_rounding(const Tensor& queries, const Tensor& rows, int64_t k, int64_t workspace) {
  const RoundedRows narrow_queries(queries);
  const RoundedRows narrow_rows(rows);
  // q . g - round(q) . round(g) = error(q) . g + round(q) . error(g), and each of D additions loses at most 2^-23 of
  // |q| |g| on the tensor cores and 2^-24 in float32. What is left of 2^-22 covers the rounding of the bound itself.
  const Tensor longest = max(narrow_rows.lengths);
  const Tensor bounds = narrow_queries.errors * longest +
                        (narrow_queries.lengths + narrow_queries.errors) *
                            (max(narrow_rows.errors) + 0x1p-22 * static_cast<double>(rows.size(1) + 8) * longest);
  const int64_t count = groups_to_score(rows, k);
  std::vector<Tensor> proven;
  const TopK found =
      in_blocks(queries.size(0), bytes_to_screen(narrow_rows.rows, count), workspace, [&](int64_t begin, int64_t end) {
        const TopK groups =
            screen_scores(product_maxima(slice(narrow_queries.rows, 0, begin, end), {narrow_rows.rows}), count);
        TopK best = best_in_groups(slice(queries, 0, begin, end), {rows}, groups.indices, k);
        proven.push_back(min(groups.values, {1}) + slice(bounds, 0, begin, end) < min(best.values, {1}));
        return best;
      });
  return mend(found, concatenate(proven), queries, rows, workspace);
}

}  // namespace

TopK screen_scores(const Tensor& scores, int64_t k) {
  const Tensor columns = rising_columns(scores, k);
  return {gather(scores, 1, columns), columns};
}

bool repays_screening(const Tensor& queries, const Candidates& candidates, int64_t k) {
  const Tensor& rows = candidates.rows;
  const bool narrow =
      rows.dtype() == DType::bfloat16 && rows.size(1) % kernel::pack_width == 0 && has_fused_maxima(rows);
  const bool worth_rounding = rows.dtype() == DType::float32 && queries.size(0) >= 32;
  // A chosen group's rows are read for one query alone, which costs about 100 times as much.
  const bool few_groups = k < rows.size(0) && rows.size(0) >= 128 * screen_group * groups_to_score(rows, k);
  return rows.device().is_cuda() && k > 0 && queries.numel() > 0 && (narrow || worth_rounding) && few_groups;
}

TopK screen_products(const Tensor& queries, const Candidates& candidates, int64_t k, int64_t workspace) {
  const Tensor x = aligned_rows(queries);
  const Candidates ready{aligned_rows(candidates.rows), candidates.factors, candidates.offsets};
  if (x.dtype() == DType::float32) return screen_by_rounding(x, ready.rows, k, workspace);
  return in_blocks(x.size(0), bytes_to_screen(ready.rows, k), workspace, [&](int64_t begin, int64_t end) {
    const Tensor some = slice(x, 0, begin, end);
    return best_in_groups(some, ready, rising_columns(product_maxima(some, ready), k), k);
  });
}

Tensor all_scores(const Tensor& queries, const Candidates& candidates) {
  Tensor scores = empty({queries.size(0), candidates.rows.size(0)}, wide_options(queries));
  multiply_into({scores}, queries, transpose(candidates.rows));
  if (candidates.factors.defined()) scores = scores * candidates.factors;
  return candidates.offsets.defined() ? scores + candidates.offsets : scores;
}

}  // namespace tessera
