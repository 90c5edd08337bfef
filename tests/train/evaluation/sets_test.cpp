#include <algorithm>
#include <set>

#include <tessera/train/recipe/run_config.h>

#include "train/support/small_run.h"

namespace tessera {
namespace {

using test::contains;
using test::failed;
using test::json_number;
using test::SmallRun;
using test::succeeded;

constexpr char two_sets[] =
    "data.eval={known: {type: synthetic, classes: 6, samples: 37, metrics: [top1, top5]}, "
    "new: {type: synthetic, classes: 9, samples: 27}}";

/// Each sample's bytes, by the name of its class.
using Contents = std::multimap<std::string, std::vector<uint8_t>>;

Contents contents(const Dataset& set) {
  Contents all;
  for (int64_t index = 0; index < set.size(); ++index) {
    std::vector<uint8_t> input(64);
    RandomStream random(RandomKey{}, index);
    const int64_t label = set.read(index, random, input);
    EXPECT_EQ(label, set.label(index));
    all.emplace(set.class_name(label), input);
  }
  return all;
}

RunConfig config_of(const SmallRun& run, const std::vector<std::string>& overrides) {
  return load_run_config(run.config(), overrides);
}

TEST(EvaluationSets, EachHasItsOwnLineAndMetrics) {
  const SmallRun run;
  const test::Outcome trained = run.train({two_sets});
  ASSERT_TRUE(succeeded(trained));
  EXPECT_TRUE(contains(trained.log, "Evaluation at step 12: known/top1 "));
  EXPECT_TRUE(contains(trained.log, "Evaluation at step 12: new/recall_at_1 "));
  const std::string lines = test::read_file(run.output() / "metrics.jsonl");
  EXPECT_TRUE(contains(lines, R"({"step":12,"split":"eval","known/top1":)"));
  EXPECT_TRUE(contains(lines, R"({"step":12,"split":"eval","new/recall_at_1":)"));
  EXPECT_EQ(run.eval().output, trained.output);

  const std::string alone = run.eval({"data.eval={type: synthetic, classes: 6, samples: 37, metrics: top5}"}).output;
  EXPECT_EQ(json_number(alone, "top5"), json_number(trained.output, "known/top5"));
  EXPECT_FALSE(contains(alone, "/"));
  EXPECT_FALSE(contains(run.eval({"data.eval.known=null"}).output, "known"));
}

TEST(EvaluationSets, FaultsAreNamed) {
  const SmallRun run;
  const std::vector<std::pair<std::string, std::string>> faults{
      {"data.eval={a: {split: 0.2}, b: {path: x}}", "missing key 'data.eval.b.type'"},
      {"data.eval={a/b: {split: 0.2}}", "only letters, digits"},
      {"data.eval={type: folder, split: 0.2}", "cannot have a type too"},
      {"data.eval.split=1", "data.eval.split"},
      {"data.eval.split=0.001", "0.001 holds out none of 70 samples in 6 classes"},
      {"data.eval.split=0.9", "data.train: 'synthetic' has 7 samples that are not held out"},
      {"data.eval={a: {split: 0.4, split_by: class, metrics: top1}}", "Use data.eval.a.metrics=recall_at_1."},
  };
  for (const auto& [change, message] : faults) EXPECT_TRUE(failed(run.train({change}), 2, message)) << change;
}

TEST(EvaluationSets, SplitsPartTheTrainingSet) {
  const SmallRun run;
  const std::string plain = "data.train.augment={shift: 0, flip: false}";
  const std::string size = "data.train.samples=120";
  const std::string splits = "data.eval={seen: {split: 0.25}, unseen: {split: 0.34, split_by: class}}";
  const DatasetPointer training = config_of(run, {size, splits, plain}).open_training_set();
  const std::vector<EvaluationSet> sets = config_of(run, {size, splits}).open_evaluation_sets(*training);
  Contents kept = contents(*training);
  Contents seen = contents(*sets[0].samples);
  Contents unseen = contents(*sets[1].samples);
  ASSERT_EQ(training->classes(), 4);
  for (int64_t label = 0; label < 4; ++label) {
    const std::string name = training->class_name(label);
    EXPECT_EQ(kept.count(name), 15);
    EXPECT_EQ(seen.count(name), 5);
    EXPECT_EQ(unseen.count(name), 0);
  }
  // Together they are the whole set, so the held-out samples were not augmented.
  kept.merge(seen);
  kept.merge(unseen);
  const Contents whole = contents(*config_of(run, {size, plain}).open_training_set());
  EXPECT_EQ(std::multiset(kept.begin(), kept.end()), std::multiset(whole.begin(), whole.end()));
}

TEST(EvaluationSets, ASplitOfTinyClassesHasItsShare) {
  const auto [kept, held_out] = split_dataset(open_synthetic({.classes = 100, .samples = 200}, {}), {.share = 0.1});
  EXPECT_EQ(held_out->size(), 20);
  std::set<int64_t> trained;
  for (int64_t index = 0; index < kept->size(); ++index) trained.insert(kept->label(index));
  EXPECT_EQ(trained.size(), 100);
}

TEST(EvaluationSets, ARunKeepsItsSplit) {
  const SmallRun run;
  const test::Outcome trained = run.train({"data.eval.split=0.2"});
  ASSERT_TRUE(succeeded(trained));
  EXPECT_TRUE(contains(trained.log, "Data: 56 samples in 6 classes"));
  EXPECT_EQ(run.eval().output, trained.output);
  EXPECT_TRUE(failed(run.eval({"data.eval.split=0.3"}), 2, "it may have seen these samples"));
  EXPECT_TRUE(failed(run.train({"data.eval.split=0.3"}), 2, "on other data"));
}

TEST(EvaluationSets, NumberedClassesAreMatchedWithoutListingThem) {
  const int64_t many = int64_t{1} << 50;
  const auto numbered = [](int64_t classes) { return open_synthetic({.classes = classes}, {}); };
  EXPECT_EQ(with_classes_of(numbered(many), numbered(7))->classes(), many);
  EXPECT_EQ(with_classes_of(numbered(many), numbered(many + 1))->class_name(many), std::to_string(many));

  const DatasetPointer named = split_dataset(numbered(10), {.share = 0.5, .by = SplitBy::classes}).held_out;
  const DatasetPointer matched = with_classes_of(numbered(many), named);
  EXPECT_EQ(matched->classes(), many);
  EXPECT_EQ(std::to_string(matched->label(3)), named->class_name(named->label(3)));
}

}  // namespace
}  // namespace tessera
