#include <thread>

#include <tessera/ops/ops.h>
#include <tessera/train/inference/saved_run.h>

#include "train/data/samples.h"
#include "train/support/small_run.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using test::close;
using test::SmallRun;
using test::succeeded;

TESSERA_DEVICE_SUITE(Saved);

std::vector<Image> some_images() { return {test::gradient(8, 8, 1), test::gradient(20, 11, 3)}; }

TEST_P(Saved, ClassifiesAsTheRunsEvaluationDid) {
  for (const std::string head : {"head.sub_centers=2", "head.sample_rate=0.5", "head=fc"}) {
    const SmallRun run(device());
    const test::Outcome trained = run.train({head, "precision=fp32"});
    ASSERT_TRUE(succeeded(trained));

    const SavedRun saved(run.output());
    EXPECT_EQ(saved.step(), 12);
    EXPECT_EQ(saved.compute().device, device());
    const DatasetPointer set =
        open_synthetic({.classes = 6, .samples = 37}, {saved.config().data.shared, "", 0, false});
    std::vector<Image> images;
    std::vector<int64_t> labels;
    for (int64_t index = 0; index < set->size(); ++index) {
      const test::Sample sample = test::sample(*set, index);
      images.push_back(test::image_of(8, 8, 1, sample.input));
      labels.push_back(sample.label);
    }
    const Tensor features = saved.embed(images, {.normalize = false});
    const TopK best = saved.classify(features, 10);
    const Tensor hits = slice(best.indices, 1, 0, 1).to(Device::cpu()) == from_values(labels, {37, 1});
    EXPECT_EQ(sum(hits).item() / 37, test::json_number(trained.output, "top1"));

    const auto& [weight, bias, copy, first, classes] = saved.class_rows();
    const Tensor rows = normalize(reshape(weight, {-1, 16}));
    const Tensor scores = bias.defined() ? softmax(linear(features, weight, bias))
                                         : max(reshape(linear(normalize(features), rows), {37, 6, -1}), {2});
    EXPECT_TRUE(close(best.values, topk(scores, 6).values, 1e-5)) << head;
  }
}

TEST_P(Saved, FlipAddsTheMirrorImagesFeatures) {
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(run.train({"precision=fp32"})));
  const SavedRun saved(run.output());
  const Image image = test::gradient(8, 8, 1);
  Image mirror = image;
  for (int64_t row = 0; row < 8; ++row) std::reverse(mirror.at(row), mirror.at(row + 1));

  const Tensor both = saved.embed({image, mirror}, {.normalize = false});
  ASSERT_FALSE(close(slice(both, 0, 0, 1), slice(both, 0, 1, 2), 1e-3));
  EXPECT_TRUE(close(saved.embed({image}, {.flip = true}), normalize(sum(both, {0}, true)), 1e-5));
}

TEST_P(Saved, ServesSeveralThreadsAtOnce) {
  const SmallRun run(device());
  ASSERT_TRUE(succeeded(run.train()));
  const SavedRun saved(run.output());
  std::vector<Tensor> results(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(results.size());
    for (Tensor& result : results) {
      threads.emplace_back([&] { result = saved.classify(saved.embed(some_images()), 3).values; });
    }
  }
  for (const Tensor& result : results) {
    EXPECT_TRUE(test::same(result, saved.classify(saved.embed(some_images()), 3).values));
  }
}

TEST(SavedRun, ReadsTheClassRowsOnlyWhenAsked) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train()));
  const Tensor expected = SavedRun(run.output()).embed(some_images());
  fs::remove(run.checkpoint(12) / "optimizer.safetensors");
  fs::resize_file(run.checkpoint(12) / "shard-0.safetensors", 100);

  const SavedRun saved(run.output());
  EXPECT_TRUE(test::same(saved.embed(some_images()), expected));
  EXPECT_EQ(saved.class_name(5), "5");
  EXPECT_TRUE(test::throws<InputError>([&] { saved.class_rows(); }, "shard-0.safetensors: it has 100 bytes"));
}

TEST(SavedRun, ARunThatAskedForAGpuOpensWithoutOne) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"precision=bf16"})));
  std::string config = test::read_file(run.output() / "config.yaml");
  run.scratch().write("run/config.yaml", config.replace(config.find("device: cpu"), 11, "device: cuda"));

  EXPECT_EQ(SavedRun(run.output()).compute().device.is_cuda(), cuda_available());
  EXPECT_EQ(SavedRun(run.output(), {.overrides = {"device=cpu"}}).compute().dtype, DType::float32);
  EXPECT_EQ(SavedRun(run.output(), {.overrides = {"device=cpu", "precision=bf16"}}).compute().dtype, DType::bfloat16);
}

TEST(SavedRun, CapsItsBatchUnlessAnOverrideInsists) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.steps=1", "eval.batch_size=900"})));
  EXPECT_EQ(SavedRun(run.output()).config().eval.batch_size, 64);
  for (const char* change : {"eval.batch_size=800", "eval={batch_size: 800}"}) {
    EXPECT_EQ(SavedRun(run.output(), {.overrides = {change}}).config().eval.batch_size, 800) << change;
  }
}

}  // namespace
}  // namespace tessera
