#include <algorithm>
#include <atomic>
#include <cstring>
#include <numeric>
#include <set>

#include <tessera/core/copy.h>
#include <tessera/core/graph.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/data/permutation.h>

#include "samples.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Loading);

using Numbers = std::vector<int64_t>;

/// Each sample is its own class, and its input is its index and a random word.
class Numbered : public Dataset {
 public:
  explicit Numbered(int64_t count) : count_(count) {}

  std::string source() const override { return "numbers"; }
  int64_t size() const override { return count_; }
  SampleLayout layout() const override { return {{2}, DType::int64}; }
  int64_t classes() const override { return count_; }
  uint64_t fingerprint() const override { return count_; }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    ++reads;
    require<InputError>(!unreadable.contains(index), "sample {} is unreadable", index);
    const int64_t values[] = {index, random.word()};
    std::memcpy(input.data(), values, sizeof values);
    return index + label_offset;
  }

  std::set<int64_t> unreadable;
  int64_t label_offset = 0;
  mutable std::atomic<int64_t> reads = 0;

 private:
  int64_t count_;
};

std::shared_ptr<Numbered> numbered(int64_t count) { return std::make_shared<Numbered>(count); }

Numbers joined(Numbers first, const Numbers& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// One tensor of each of the next batches, end to end.
Numbers take(Loader& loader, int64_t steps, Tensor Batch::* part) {
  Numbers all;
  for (; steps > 0; --steps) all = joined(all, (loader.next().*part).to_vector<int64_t>());
  return all;
}

Numbers inputs(const LoaderOptions& options, int64_t steps) {
  Loader loader(numbered(23), options);
  return take(loader, steps, &Batch::inputs);
}

Numbers up_to(int64_t count) {
  Numbers numbers(count);
  std::iota(numbers.begin(), numbers.end(), 0);
  return numbers;
}

TEST(Permutation, VisitsEveryNumberOnce) {
  for (const int64_t count : {1, 2, 3, 4, 5, 15, 16, 17, 1000, 4097}) {
    const Permutation order(count, {.seed = 3});
    Numbers seen = up_to(count);
    for (int64_t& place : seen) place = order[place];
    std::ranges::sort(seen);
    EXPECT_EQ(seen, up_to(count));
  }
}

TEST(Permutation, FavoursNoPairOfNeighbours) {
  int pairs[5][5]{};
  for (uint32_t epoch = 0; epoch < 20'000; ++epoch) {
    const Permutation order(5, {.step = epoch});
    ++pairs[order[0]][order[1]];
  }
  for (int first = 0; first < 5; ++first) {
    for (int second = 0; second < 5; ++second) EXPECT_NEAR(pairs[first][second], first == second ? 0 : 1000, 130);
  }
}

TEST_P(Loading, TrainingShufflesEachEpochAndDropsThePartialBatch) {
  Loader loader(numbered(23), {.batch_size = 5, .device = device()});
  ASSERT_EQ(loader.steps_per_epoch(), 4);
  const Numbers first = take(loader, 4, &Batch::labels);
  const Numbers second = take(loader, 4, &Batch::labels);
  EXPECT_EQ(std::set(first.begin(), first.end()).size(), 20U);
  EXPECT_EQ(std::set(second.begin(), second.end()).size(), 20U);
  EXPECT_NE(first, second);
  EXPECT_GT(loader.seconds_waited(), 0);
}

TEST_P(Loading, EverySampleOfEveryEpochDrawsItsOwnNumbers) {
  const Numbers values = inputs({.batch_size = 23, .device = device()}, 3);
  EXPECT_EQ(std::set(values.begin(), values.end()).size(), 23U + 3 * 23);
}

TEST_P(Loading, DependsOnTheSeedAndNotOnTheWorkers) {
  const Numbers expected = inputs({.batch_size = 6, .seed = 1, .workers = 1}, 20);
  for (const int64_t workers : {0, 2, 5, 9}) {
    EXPECT_EQ(inputs({.batch_size = 6, .device = device(), .seed = 1, .workers = workers}, 20), expected);
  }
  EXPECT_NE(inputs({.batch_size = 6, .seed = 2}, 20), expected);
}

TEST_P(Loading, ResumesAtAnyStep) {
  for (int64_t step = 0; step < 8; ++step) {
    EXPECT_EQ(joined(inputs({.batch_size = 6}, step),
                     inputs({.batch_size = 6, .device = device(), .first_step = step}, 8 - step)),
              inputs({.batch_size = 6}, 8));
  }
}

TEST_P(Loading, RanksShareEachBatchInOrder) {
  for (const bool training : {true, false}) {
    for (const int64_t ranks : {2, 3, 6}) {
      Numbers all;
      for (int64_t step = 0; step < 5; ++step) {
        for (int64_t rank = 0; rank < ranks; ++rank) {
          all = joined(all, inputs({.batch_size = 6,
                                    .device = device(),
                                    .training = training,
                                    .first_step = step,
                                    .rank = rank,
                                    .ranks = ranks},
                                   1));
        }
      }
      EXPECT_EQ(all, inputs({.batch_size = 6, .training = training}, 5));
    }
  }
}

TEST_P(Loading, RanksShareEachPartInOrder) {
  const Numbers all = inputs({.batch_size = 12}, 1);
  const int64_t share = std::ssize(all) / 6;
  for (int64_t rank = 0; rank < 3; ++rank) {
    const auto of_part = [&](int64_t part) {
      const auto first = all.begin() + (3 * part + rank) * share;
      return Numbers(first, first + share);
    };
    EXPECT_EQ(inputs({.batch_size = 12, .device = device(), .rank = rank, .ranks = 3, .parts = 2}, 1),
              joined(of_part(0), of_part(1)));
  }
}

TEST_P(Loading, EvaluationCountsEverySampleOnceInOrder) {
  for (const int64_t batch_size : {1, 5, 23, 100}) {
    Loader loader(numbered(23), {.batch_size = batch_size, .device = device(), .training = false, .workers = 3});
    EXPECT_EQ(take(loader, loader.steps_per_epoch(), &Batch::labels), up_to(23));
    EXPECT_EQ(take(loader, loader.steps_per_epoch(), &Batch::labels), up_to(23));
  }
}

TEST_P(Loading, ThrowsTheFirstErrorOfABatchAtThatBatch) {
  const auto set = numbered(12);
  set->unreadable = {5, 7};
  Loader loader(set, {.batch_size = 4, .device = device(), .training = false, .workers = 4});
  EXPECT_EQ(take(loader, 1, &Batch::labels), (Numbers{0, 1, 2, 3}));
  EXPECT_TRUE(throws<InputError>([&] { loader.next(); }, "sample 5 is unreadable"));
  EXPECT_EQ(take(loader, 1, &Batch::labels), (Numbers{8, 9, 10, 11}));
}

TEST(Loader, AcceptsOnlyClassesAndNoLabel) {
  const auto labels = [](int64_t offset) {
    const auto set = numbered(2);
    set->label_offset = offset;
    return Loader(set, {.batch_size = 2, .training = false}).next().labels.to_vector<int64_t>();
  };
  EXPECT_EQ(labels(-1), (Numbers{-1, 0}));
  EXPECT_TRUE(
      throws<InputError>([&] { labels(1); }, "numbers: sample 1 has the label 2, but the labels run from 0 to 1"));
  EXPECT_TRUE(throws<InputError>([&] { labels(-2); }, "sample 0 has the label -2"));
}

TEST(Loader, RefusesBatchesThatCannotBeMade) {
  EXPECT_TRUE(throws<InputError>([] { inputs({.batch_size = 24}, 1); },
                                 "numbers has 23 samples, fewer than one batch of 24. Lower data.batch_size."));
  EXPECT_TRUE(throws<InputError>([] { inputs({.batch_size = 4, .ranks = 3}, 1); }, "does not divide among 3 ranks"));
  EXPECT_TRUE(throws<InputError>([] { Loader(numbered(0), {.training = false}).next(); }, "numbers has no samples"));
}

TEST(Loader, ReadsOnlyAFewBatchesAhead) {
  const auto set = numbered(100'000);
  {
    Loader loader(set, {.batch_size = 10, .workers = 3});
    take(loader, 50, &Batch::labels);
  }
  EXPECT_LE(set->reads, 10 * (50 + 4));
}

/// Nothing here waits for the device until the end, so uploads overlap the steps as they do in training.
TEST_P(Loading, FeedsAGraphThroughFixedTensors) {
  const DatasetPointer set = open_synthetic({.samples = 64}, {.data = {.size = {9, 7}}});
  Loader loader(set, {.batch_size = 4, .device = device(), .training = false, .workers = 2});
  const Tensor output = empty_like(loader.batch().inputs, DType::float64);
  Graph step(device(),
             [&] { store({output}, normalize_images(loader.batch().inputs, {0}, {1. / 255}, output.dtype())); });
  std::vector<Tensor> outputs;
  for (int64_t done = 0; done < loader.steps_per_epoch(); ++done) {
    loader.next();
    step.run();
    outputs.push_back(output.clone());
  }
  const Shape shape{4, 3, 9, 7};
  for (int64_t done = 0; done < loader.steps_per_epoch(); ++done) {
    Pixels pixels;
    for (int64_t row = 0; row < 4; ++row)
      std::ranges::copy(sample(*set, 4 * done + row).input, std::back_inserter(pixels));
    EXPECT_TRUE(close(outputs[done], from_values(pixels).as_strided(shape, channels_last_strides(shape)), 1e-12));
  }
}

TEST_P(Loading, NormalizesEachChannelIntoChannelsLast) {
  const Tensor images = from_values(Pixels{0, 255, 51, 102, 255, 0}, {1, 3, 1, 2}).to(device());
  const Tensor expected = doubles({-1, 1, 0.8, 1.6, 0, -1}, {1, 3, 1, 2});
  for (const auto& [dtype, tolerance] :
       {std::pair{DType::float64, 1e-15}, std::pair{DType::float32, 1e-6}, std::pair{DType::bfloat16, 4e-3}}) {
    const Tensor result = normalize_images(images, {0.5, 0, 1}, {0.5, 0.25, 1}, dtype);
    EXPECT_EQ(result.dtype(), dtype);
    EXPECT_EQ(result.strides(), channels_last_strides(result.shape()));
    EXPECT_TRUE(close(result, expected, tolerance));
  }
  EXPECT_EQ(normalize_images(empty({0, 1, 2, 2}, images.options()), {0}, {1}, DType::float32).numel(), 0);
  EXPECT_TRUE(throws([&] { normalize_images(expected, {0}, {1}, DType::float32); }, "needs uint8"));
  EXPECT_TRUE(throws([&] { normalize_images(images, {0, 0}, {1}, DType::float32); }, "2 means and 1 deviations"));
  EXPECT_TRUE(throws([&] { normalize_images(images, {0}, {1}, DType::int32); }, "must be floating"));
}

}  // namespace
}  // namespace tessera::test
