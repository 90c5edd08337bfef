// The head's keys, through the commands.
#include <tessera/core/safetensors.h>
#include <tessera/nn/layers.h>
#include <tessera/nn/sharded_linear.h>
#include <tessera/ops/ops.h>
#include <tessera/train/inference/saved_run.h>

#include "train/support/job.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(HeadKeys);

TensorMap saved(const SmallRun& run, int64_t step, const std::string& file = "shard-0") {
  return load_safetensors(run.checkpoint(step) / (file + ".safetensors"));
}

TEST_P(HeadKeys, ARunWithAnyOfThemResumesBitForBit) {
  for (const Words& keys : {Words{"head.type=adaface", "head.margin_warmup=0.8", "head.class_margins={}"},
                            {"head.storage=bfloat16", "head.sample_rate=0.5", "train.accumulate=2"},
                            {"head.type=fc", "head.storage=bfloat16", "optimizer.type=adamw", "precision=bf16",
                             "train.log_grad_norms=true"}}) {
    const SmallRun whole(device());
    const SmallRun broken(device());
    ASSERT_TRUE(succeeded(whole.train(keys)));
    ASSERT_TRUE(succeeded(broken.train(keys + Words{"train.stop_at=5"})));
    ASSERT_TRUE(succeeded(broken.train(keys)));
    EXPECT_EQ(broken.saved_tensors(12), whole.saved_tensors(12)) << keys[0];
    EXPECT_EQ(json_number(broken.eval().output, "top1"), whole.logged("top1", Split::eval).back());
  }
}

TEST(HeadKeysAlone, TheWarmUpGrowsTheMarginsFromNothing) {
  const auto losses = [](const Words& keys) {
    const SmallRun run;
    EXPECT_TRUE(succeeded(run.train(Words{"optimizer.lr=0"} + keys)));
    return run.logged("loss");
  };
  const std::vector<double> growing = losses({"head.margin=0.5", "head.cos_margin=0.25", "head.margin_warmup=0.5"});
  EXPECT_EQ(growing[0], losses({"head.margin=0"})[0]);
  EXPECT_EQ(growing[3], losses({"head.margin=0.25", "head.cos_margin=0.125"})[3]);
  EXPECT_EQ(growing[8], losses({"head.margin=0.5", "head.cos_margin=0.25"})[8]);
}

TEST(HeadKeysAlone, MarginsByClassSizeCountTheTrainingSamples) {
  const auto loss = [](const Words& keys, int images_of_b) {
    const SmallRun run;
    const std::string images = run.write_images("images", {"a", "b"});
    for (int image = images_of_b; image < 8; ++image) remove(run.scratch().path() / text("images/b/{}.pgm", image));
    const Words whole_set{"data.train=" + images, "data.eval=null", text("data.batch_size={}", 8 + images_of_b)};
    EXPECT_TRUE(succeeded(run.train(whole_set + keys)));
    return run.logged("loss").at(0);
  };
  const Words by_size{"head.class_margins={low: 0.125, high: 0.75}"};
  EXPECT_EQ(loss(by_size, 8), loss({"head.margin=0.75"}, 8));
  const double low = loss({"head.margin=0.125"}, 1);
  EXPECT_GT(loss(by_size, 1), low);
  EXPECT_LT(loss(by_size, 1), low + (loss({"head.margin=0.75"}, 1) - low) / 3);  // one sample in nine gets `high`
}

TEST(HeadKeysAlone, ANewRunStartsFromAnotherStorageAndAnotherMargin) {
  const Words narrow{"head.type=adaface", "head.storage=bfloat16", "optimizer.groups=[{match: head.*, momentum: 0}]"};
  const Words still{"optimizer.lr=0", "train.steps=1"};
  const SmallRun first;
  ASSERT_TRUE(succeeded(first.train(narrow)));
  const TensorMap rows = saved(first, 12);
  ASSERT_EQ(rows.size(), 1);
  EXPECT_EQ(rows.at("head.weight").dtype(), DType::bfloat16);
  EXPECT_NE(saved(first, 12, "model").at("head.length_mean").item(), 20);
  EXPECT_TRUE(succeeded(run_command({"export", first.output(), "-o", first.scratch().path() / "out.safetensors"})));
  const Tensor best =
      SavedRun(first.output(), {.overrides = {"device=cpu"}}).classify(rows.at("head.weight"), 1).indices;
  EXPECT_TRUE(same(best, unsqueeze(arange(6), 1)));

  const SmallRun second;
  ASSERT_TRUE(succeeded(second.train(still + Words{text("train.init_from={}", first.output())})));
  EXPECT_EQ(saved(second, 1).at("head.weight").dtype(), DType::float32);
  const SmallRun third;
  ASSERT_TRUE(succeeded(third.train(narrow + still + Words{text("train.init_from={}", second.output())})));
  EXPECT_TRUE(same(saved(third, 1).at("head.weight"), rows.at("head.weight")));
}

TEST(HeadKeysAlone, CheckCountsTheBytesOfEachStorage) {
  const SmallRun run;
  const Words check{"check", run.config(), "--quick", "precision=bf16", "data.train.classes=4194304", "data.eval=null"};
  const auto estimate = [&](const Words& keys) { return run_command(check + keys).output; };
  EXPECT_TRUE(contains(estimate({}), "640.00 MiB for class rows"));
  // bfloat16 rows keep their lengths, in 16 MiB.
  EXPECT_TRUE(contains(estimate({"head.storage=bfloat16"}), "272.00 MiB for class rows"));
  EXPECT_TRUE(contains(estimate({"head.storage=bfloat16", "optimizer.type=adamw"}), "400.00 MiB for class rows"));
  EXPECT_TRUE(contains(estimate({"head.storage=bfloat16", "optimizer.groups=[{match: head.*, momentum: 0}]"}),
                       "144.00 MiB for class rows"));
}

TEST(HeadKeysAlone, FirstDeviationsAreAsGiven) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"optimizer.lr=0", "train.steps=1", "head.init_std=3", "model.conv_init_std=2"})));
  EXPECT_NEAR(sqrt(mean(square(saved(run, 1).at("head.weight")))).item(), 3, 0.7);
  EXPECT_NEAR(sqrt(mean(square(saved(run, 1, "model").at("model.layer2.0.conv1.weight")))).item(), 2, 0.2);
}

TEST(HeadKeysAlone, WhatCannotWorkIsRefused) {
  const SmallRun run;
  EXPECT_TRUE(failed(run.train({"head.type=fc", "head.margin_warmup=0.1"}), 2, "head.margin_warmup: needs margins"));
  EXPECT_TRUE(failed(run.train({"head.type=fc", "head.class_margins={}"}), 2, "head.class_margins: needs margins"));
  EXPECT_TRUE(failed(run.train({"head.class_margins={low: 0.6}"}), 2, "`low` is 0.6, but cannot be above `high`"));
  EXPECT_TRUE(failed(run.train({"head.storage=bfloat16", "precision=fp64"}), 2, "head.storage: is bfloat16"));

  run.write_images("one", {"shoes"});
  run.scratch().write("sevens-images-idx3-ubyte", std::string("\0\0\x08\3\0\0\0\4\0\0\0\1\0\0\0\1abcd", 20));
  run.scratch().write("sevens-labels-idx1-ubyte", std::string("\0\0\x08\1\0\0\0\4\7\7\7\7", 12));
  for (const auto& [set, name] :
       {std::pair("folder, path: {}/one", "shoes"), {"idx, path: {}/sevens-images-idx3-ubyte", "7"}}) {
    const std::string train =
        "data.train={type: " + fmt::format(fmt::runtime(set), run.scratch().path().string()) + "}";
    for (const std::string command : {"train", "check"}) {
      EXPECT_TRUE(failed(run_command({command, run.config(), train, "data.eval=null", "data.batch_size=4"}), 2,
                         text("has only one class, '{}'", name)));
    }
  }
}

TEST(HeadKeysAlone, ASetWithoutLabelsIsRefused) {
  struct Unlabelled : DatasetView {
    explicit Unlabelled(DatasetPointer images) : DatasetView(std::move(images)) {}
    int64_t classes() const override { return 0; }
    int64_t label(int64_t) const override { return no_label; }
  };
  Registry registry = builtin_registry();
  registry.datasets.add<SyntheticOptions>(
      "unlabelled", "", [](const SyntheticOptions& options, const DatasetContext& context) -> DatasetPointer {
        return std::make_shared<Unlabelled>(open_synthetic(options, context));
      });
  const SmallRun run;
  for (const std::string command : {"train", "check"}) {
    EXPECT_TRUE(failed(run_command({command, run.config(), "data.train=unlabelled", "data.eval=null"}, registry), 2,
                       "has no labels"));
  }
}

struct ShardedModelOptions {};
void describe(config::Section& /*section*/, ShardedModelOptions& /*options*/) {}

TEST(HeadKeysAlone, AShardedLayerOfAnotherWidthIsSavedResumedAndStartedFrom) {
  Registry registry = builtin_registry();
  registry.models.add<ShardedModelOptions>("sharded", "", [](const ShardedModelOptions&, const ModelContext& context) {
    const auto network = std::make_shared<nn::Sequential>();
    network->add<nn::Flatten>();
    network->add<nn::ShardedLinear>(64, 11, context.group);
    return Model{network, 11};
  });
  const Words model{"model.type=sharded"};
  const SmallRun whole;
  const SmallRun broken;
  ASSERT_TRUE(succeeded(whole.train(model, registry)));
  ASSERT_TRUE(succeeded(broken.train(model + Words{"train.stop_at=5"}, registry)));
  ASSERT_TRUE(succeeded(broken.train(model, registry)));
  EXPECT_EQ(broken.saved_tensors(12), whole.saved_tensors(12));
  const Tensor weight = saved(whole, 12).at("model.1.weight");
  EXPECT_TRUE(same(SavedRun(whole.output(), {}, registry).network().state().at("1.weight"), weight));
  const Outcome judged = run_command({"eval", whole.output()}, registry);
  EXPECT_EQ(json_number(judged.output, "top1"), whole.logged("top1", Split::eval).back());

  const SmallRun next;
  const Words from_whole{"optimizer.lr=0", "data.train.classes=9", text("train.init_from={}", whole.output())};
  EXPECT_TRUE(contains(next.train(model + from_whole, registry).log, "6 classes kept, 3 new"));
  EXPECT_TRUE(same(saved(next, 12).at("model.1.weight"), weight));
}

TEST(HeadKeysAlone, RanksGiveOneProcessesLossesAndAnotherCountResumes) {
  SKIP_WITHOUT_MPI();
  const Words keys{"head.type=adaface",  "head.class_margins={}", "head.margin_warmup=0.5", "head.storage=bfloat16",
                   "model.sync_bn=true", "data.batch_size=12",    "train.steps=4"};
  const SmallRun alone;
  const SmallRun shared;
  ASSERT_TRUE(succeeded(alone.train(keys)));
  ASSERT_TRUE(succeeded(Job(3, train_command(shared, keys + Words{"train.stop_at=2"})).finish()));
  ASSERT_TRUE(succeeded(Job(2, train_command(shared, keys)).finish()));
  EXPECT_TRUE(close(doubles(shared.logged("loss")), doubles(alone.logged("loss")), 1e-4));
}

}  // namespace
}  // namespace tessera::test
