#include <algorithm>
#include <barrier>
#include <cmath>
#include <numeric>
#include <thread>

#include <tessera/core/allocator.h>
#include <tessera/ops/ops.h>
#include <tessera/ops/search/kernels.h>
#include <tessera/ops/search/shortlist.h>

#include "support/support.h"

namespace tessera {
namespace {

using test::close;
using test::doubles;
using test::same;
using test::throws;

/// The first `k` columns of each row, by a stable sort.
std::vector<int64_t> sorted_columns(const Tensor& scores, int64_t k) {
  const std::vector<double> all = scores.to_vector<double>();
  std::vector<int64_t> best;
  for (int64_t row = 0; row < scores.size(0); ++row) {
    const double* own = all.data() + row * scores.size(1);
    std::vector<int64_t> order(scores.size(1));
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(
        order, [&](int64_t a, int64_t b) { return own[a] > own[b] || (std::isnan(own[a]) && !std::isnan(own[b])); });
    best.insert(best.end(), order.begin(), order.begin() + k);
  }
  return best;
}

/// Rows that are random, full of ties, rising, falling, all equal, and strewn with what is not finite.
Tensor awkward_rows(int64_t width) {
  manual_seed(1);
  const Tensor noise = randn({1, width});
  const Tensor ramp = unsqueeze(arange(width), 0).to(DType::float32);
  const Tensor few = (3 * noise).to(DType::int32).to(DType::float32);
  return concatenate(
      {noise, few, ramp, -ramp, noise * 0, few / (few * few > 4).to(DType::float32), full({1, width}, -INFINITY)});
}

TESSERA_DEVICE_SUITE(Search);

TEST_P(Search, TopkIsAStableSortAtAnyDepth) {
  for (const int64_t width : {1, 2, 33, 70, 4500}) {
    for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16}) {
      const Tensor x = awkward_rows(width).to(dtype).to(device());
      const Tensor order = from_values(sorted_columns(x, width), x.shape());
      for (const int64_t k : {int64_t{0}, int64_t{1}, int64_t{2}, int64_t{37}, width / 2, width - 1, width}) {
        if (k <= width) {
          EXPECT_TRUE(same(topk(x, k).indices, slice(order, 1, 0, k))) << k << " of " << to_string(x);
        }
      }
    }
  }
}

TEST_P(Search, TopkOrdersTheEndsOfEachIntegerType) {
  const auto check = [&]<class T>(T low, T high) {
    std::vector<T> values(100, low);
    values[70] = values[90] = high;
    values[80] = high - 1;
    EXPECT_EQ(topk(from_values(values).to(device()), 5).indices.template to_vector<int64_t>(),
              (std::vector<int64_t>{70, 90, 80, 0, 1}));
  };
  check(INT64_MIN, INT64_MAX);
  check(INT32_MIN, INT32_MAX);
  check(uint8_t{0}, uint8_t{255});
  EXPECT_TRUE(same(topk(arange(50, device()) > 47, 3).indices, from_values<int64_t>({48, 49, 0})));
}

TEST_P(Search, AShortlistDoesNotDependOnHowScoresArrive) {
  const Tensor x = awkward_rows(700).to(device());
  for (const int64_t piece : {1, 7, 64, 300}) {
    Shortlist list(x.size(0), 700, 20, x.options());
    for (int64_t first = 0; first < 700; first += piece) list.offer(slice(x, 1, first, first + piece));
    const TopK best = std::move(list).take();
    EXPECT_EQ(best.indices.to_vector<int64_t>(), sorted_columns(x, 20)) << piece;
    EXPECT_TRUE(same(best.values, gather(x, 1, best.indices))) << piece;
  }
}

TEST_P(Search, AgreesWithFloat64WhereFloat32CanTell) {
  manual_seed(2);
  constexpr double resolution = 1e-6;  // of a float32 cosine
  const Tensor centres = randn({6, 48});
  const auto around = [&](int64_t each, double spread) {
    return reshape(centres + spread * randn({each, 6, 48}), {-1, 48});
  };
  for (const double spread : {10.0, 0.1, 0.003}) {  // scattered, clustered, nearly equal
    const Tensor queries = around(3, spread);
    const Tensor gallery = around(300, spread);
    const Tensor exact = linear(normalize(queries.to(DType::float64)), normalize(gallery.to(DType::float64)));
    const Tensor expected = gather(exact, 1, from_values(sorted_columns(exact, 400), {18, 400}));
    for (const int64_t workspace : {0, 5000, 100'000}) {
      for (const int64_t k : {1, 5, 400}) {
        const TopK found = search(queries.to(device()), gallery, k, {.workspace = workspace});
        EXPECT_TRUE(close(gather(exact, 1, found.indices.to(Device::cpu())), slice(expected, 1, 0, k), resolution));
        EXPECT_TRUE(close(found.values.to(DType::float64), slice(expected, 1, 0, k), resolution));
      }
    }
    EXPECT_EQ(search(queries.to(DType::float64).to(device()), gallery, 50).indices.to_vector<int64_t>(),
              sorted_columns(exact, 50));
  }
}

TEST_P(Search, TheEarlierOfEqualRowsComesFirst) {
  manual_seed(3);
  const auto whole_numbers = [&](int64_t rows) { return randn({rows, 4}).to(DType::int32).to(DType::bfloat16); };
  const Tensor queries = whole_numbers(600).to(device());
  const Tensor gallery = whole_numbers(300).to(device());
  const Tensor scores = linear(queries.to(DType::float32), gallery.to(DType::float32));
  const TopK found = search(queries, gallery, 9, {Similarity::inner_product, /*workspace=*/100'000});
  EXPECT_EQ(found.indices.to_vector<int64_t>(), sorted_columns(scores, 9));
  EXPECT_TRUE(same(found.values, gather(scores, 1, found.indices)));
}

/// Rising, as the screens give them.
std::vector<int64_t> best_columns(const Tensor& scores, int64_t k) {
  std::vector<int64_t> best = sorted_columns(scores, k);
  for (auto row = best.begin(); row != best.end(); row += k) std::sort(row, row + k);
  return best;
}

TEST_P(Search, ScreeningByGroupsKeepsTheOrderOfTies) {
  for (const int64_t width : {100, 2049, 40'007}) {
    for (const DType dtype : {DType::float32, DType::float64, DType::bfloat16}) {
      const Tensor x = awkward_rows(width).to(dtype).to(device());
      for (const int64_t k : {1, 33, 100})
        EXPECT_EQ(screen_scores(x, k).indices.to_vector<int64_t>(), best_columns(x, k)) << k << " of " << to_string(x);
    }
  }
}

TEST_P(Search, ScreenedProductsAreTheBestOfAllScores) {
  manual_seed(4);
  const auto whole_numbers = [&](const Shape& shape) {
    return randn(shape).to(DType::int32).to(DType::float32).to(device());
  };
  for (const Shape& sizes : {Shape{3, 1001, 8}, {130, 2500, 200}, {257, 700, 512}, {40, 1025, 1024}}) {
    const Tensor queries = whole_numbers({sizes[0], sizes[2]}).to(DType::bfloat16);
    const Tensor rows = whole_numbers({sizes[1], sizes[2]}).to(DType::bfloat16);
    for (const Candidates& candidates :
         {Candidates{rows}, {rows, abs(whole_numbers({sizes[1]})) + 1, whole_numbers({sizes[1]})}}) {
      const Tensor scores = all_scores(queries, candidates);
      const TopK found = screen_products(queries, candidates, 7, /*workspace=*/300'000);
      EXPECT_EQ(found.indices.to_vector<int64_t>(), best_columns(scores, 7)) << to_string(sizes);
      EXPECT_TRUE(same(found.values, gather(scores, 1, found.indices)));
    }
  }
}

TEST_P(Search, ScreeningInBfloat16GivesFloat32sAnswers) {
  manual_seed(5);
  for (const int64_t width : {13, 48}) {
    // Scattered rows, among which the bound proves the screen, and two clusters that bfloat16 cannot resolve.
    const Tensor centres = randn({2, width});
    const auto draw = [&](int64_t scattered, int64_t clustered) {
      const Tensor close = reshape(centres + 0.02 * randn({clustered, 2, width}), {-1, width});
      return normalize(concatenate({randn({scattered, width}), close}));
    };
    const Tensor queries = draw(20, 6);
    const Tensor rows = draw(3001, 900);
    const Tensor exact = linear(queries.to(DType::float64), rows.to(DType::float64));
    const Tensor expected = topk(exact, 5).values;
    const TopK found = screen_products(queries.to(device()), {rows.to(device())}, 5, /*workspace=*/200'000);
    EXPECT_TRUE(close(topk(gather(exact, 1, found.indices.to(Device::cpu())), 5).values, expected, 1e-6));
    EXPECT_TRUE(close(topk(found.values, 5).values.to(DType::float64), expected, 1e-6));
  }
}

TEST_P(Search, ALargeGalleryGivesTheSameInAnyPieces) {
  manual_seed(6);
  const Tensor queries = randn({40, 16}).to(device());
  const Tensor gallery = randn({150'000, 16});
  const TopK exact = search(queries.to(DType::float64), gallery, 3);
  for (const int64_t workspace : {0, 10 << 20})
    EXPECT_TRUE(same(search(queries, gallery, 3, {.workspace = workspace}).indices, exact.indices));
}

TEST_P(Search, TakesAnySizes) {
  const Tensor gallery = doubles({0, 2, 3, 0, 0, 0}, {3, 2});
  const Tensor query = doubles({4, 3}, {1, 2}).to(device());
  EXPECT_TRUE(close(search(query, gallery, 10).values, doubles({0.8, 0.6, 0}, {1, 3}), 1e-15));
  EXPECT_EQ(search(query, gallery, 0).indices.shape(), (Shape{1, 0}));
  EXPECT_EQ(search(query, slice(gallery, 0, 0, 0), 2).indices.shape(), (Shape{1, 0}));
  EXPECT_EQ(search(slice(query, 0, 0, 0), gallery, 2).indices.shape(), (Shape{0, 2}));
  EXPECT_TRUE(throws([&] { search(query, transpose(gallery), 1); }, "needs queries [Q, D] and a gallery [N, D]"));
  EXPECT_TRUE(throws([&] { search(query, gallery, -1); }, "cannot take the best -1"));
  EXPECT_TRUE(throws([&] { search(query, gallery.to(DType::int64), 1); }, "search: needs a floating type"));
}

TEST_P(Search, NeverHoldsAllTheScores) {
  const Tensor queries = randn({512, 8}, {.device = device()});
  const Tensor gallery = randn({50'000, 8});
  const int64_t before = memory_stats(device()).in_use;
  reset_peak_memory(device());
  search(queries, gallery, 10, {.workspace = 2 << 20});
  const int64_t of_cublas = device().is_cuda() ? 64 << 20 : 0;
  EXPECT_LT(memory_stats(device()).peak - before, (4 << 20) + of_cublas);  // they would take 98 MiB
}

/// Threads that share a row as those of a GPU do.
struct ThreadTeam {
  static constexpr int size = 3;
  int lane;
  std::barrier<>* barrier;
  int64_t* shared;

  bool leads() const { return lane == 0; }
  void sync() const { barrier->arrive_and_wait(); }

  void each(int64_t count, const auto& visit) const {
    for (int64_t i = lane; i < count; i += size) visit(i);
  }

  template <class T>
  T reduce(int64_t count, T identity, const auto& combine, const auto& term) const {
    T total = identity;
    each(count, [&](int64_t i) { total = combine(total, static_cast<T>(term(i))); });
    shared[lane] = total;
    sync();
    for (int other = 1; other < size; ++other) total = combine(total, static_cast<T>(shared[(lane + other) % size]));
    sync();
    return total;
  }

  template <class T>
  T sum(int64_t count, const auto& term) const {
    return reduce(count, T{0}, kernel::Add{}, term);
  }
};

TEST(SearchKernels, ATeamOfThreadsCanShareARow) {
  constexpr int64_t width = 200;
  constexpr int64_t k = 11;
  constexpr int64_t capacity = 2 * k + kernel::ballot_width;
  const Tensor x = slice(awkward_rows(width), 0, 0, 2);
  std::vector<int32_t> keys(2 * capacity);
  std::vector<int64_t> positions(2 * capacity);
  std::vector<int64_t> counts(2);
  std::vector<int32_t> floors(2, INT32_MIN);
  std::vector<int64_t> best(2 * k);
  const kernel::Lists<int32_t> lists{keys.data(), positions.data(), counts.data(), floors.data(), capacity, k};

  std::barrier barrier(ThreadTeam::size);
  std::vector<int64_t> shared(ThreadTeam::size);
  const auto launch = [&](const auto& kernel) {
    std::vector<std::jthread> threads(ThreadTeam::size);
    for (int lane = 0; lane < ThreadTeam::size; ++lane) {
      threads[lane] = std::jthread([&, lane] {
        for (const int64_t row : {0, 1}) kernel(ThreadTeam{lane, &barrier, shared.data()}, row);
      });
    }
  };
  launch(kernel::OfferScores<float>{lists, x.data<float>(), width, 0, /*span=*/64});
  launch(kernel::SortLists<float>{lists, best.data(), nullptr});
  EXPECT_EQ(best, sorted_columns(x, k));
}

}  // namespace
}  // namespace tessera
