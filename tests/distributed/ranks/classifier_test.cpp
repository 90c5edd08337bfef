// Each rank also computes the whole result alone, and compares its own part with that.
#include <tessera/core/graph.h>
#include <tessera/distributed/linear.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/data_parallel.h>
#include <tessera/nn/layers.h>
#include <tessera/nn/optimizer.h>
#include <tessera/nn/sharded_linear.h>
#include <tessera/ops/ops.h>

#include "support/golden.h"
#include "support/support.h"

namespace tessera::test {
namespace {

Tensor own_rows(const Tensor& whole, const Group& group) {
  const ClassRange own = class_range(whole.size(0), group.size(), group.rank());
  return slice(whole, 0, own.first, own.first + own.count);
}

/// This rank's rows of a tensor that every rank holds. Its gradient gathers all the ranks' contributions.
Tensor share(const Tensor& whole, const Group& group) {
  const Tensor same = whole.detach();
  record({same}, {whole}, {}, [group](Backward& b) { b.give(0, group.all_reduce(b.grad(0))); });
  return own_rows(same, group);
}

class Sharded : public OnEachDevice {
 protected:
  void SetUp() override {
    OnEachDevice::SetUp();
    manual_seed(11);
  }

  TensorOptions exact() const { return {DType::float64, device()}; }
  Tensor labels_below(int64_t limit) const { return (rand({24}, exact()) * (limit + 1)).to(DType::int64) - 1; }

  const Group world = Group::world();
};

INSTANTIATE_TEST_SUITE_P(On, Sharded, ::testing::Values(Device::cpu(), Device::cuda()),
                         [](const auto& run) { return run.param.is_cuda() ? "cuda" : "cpu"; });

TEST_P(Sharded, GoldenCasesHoldOnAnyRankCount) {
  // The 12 samples are made up to 24 with ignored ones, which any of the rank counts divides.
  const auto inputs = [&](const GoldenCase& c) {
    const Tensor labels = concatenate({c.inputs.at("label"), full({12}, -1, {DType::int64, device()})});
    return std::pair(share(concatenate({c.inputs.at("x"), ones({12, 6}, exact())}), world), share(labels, world));
  };
  const auto fc = [&](const GoldenCase& c) {
    const auto [x, labels] = inputs(c);
    const Tensor weight = share(c.inputs.at("weight"), world);
    return std::vector{distributed_fc_classify(x, labels, weight, share(c.inputs.at("bias"), world), 9, world,
                                               {.label_smoothing = c.attributes.at("label_smoothing")})
                           .loss};
  };
  const auto arcface = [&](const GoldenCase& c) {
    const auto [x, labels] = inputs(c);
    const ArcMarginOptions options{c.attributes.at("margin"), c.attributes.at("scale"), c.attributes.at("cos_margin"),
                                   c.attributes.at("monotonic") != 0};
    return std::vector{
        distributed_arcmargin_classify(x, labels, share(c.inputs.at("weight"), world), 9, world, options).loss};
  };
  EXPECT_EQ(check_golden("fc_classify", device(), fc), 2);
  EXPECT_EQ(check_golden("arcmargin_classify", device(), arcface), 4);
}

TEST_P(Sharded, TrainingEqualsOneProcess) {
  const nn::ClassifierOptions cases[] = {
      {.classes = 9, .head = {.scale = 8}},
      {.classes = 10, .head = {.kind = HeadKind::fc, .label_smoothing = 0.1}},
      {.classes = 101, .head = {.scale = 8, .label_smoothing = 0.1}, .sub_centers = 3, .sample_rate = 0.3},
      {.classes = 101, .head = {.kind = HeadKind::fc}, .sample_rate = 0.05},
      {.classes = 11, .head = {.margin = 0.4, .scale = 8}, .adaface = true, .class_margins = 0.5 * rand({11})}};
  for (nn::ClassifierOptions options : cases) {
    options.features = 5;
    options.compute = exact();
    const nn::DistributedClassifier alone(options);
    const nn::DistributedClassifier split(options, world);
    nn::Sgd first(alone, {.momentum = 0.9, .weight_decay = 0.01});
    nn::Sgd second(split, {.momentum = 0.9, .weight_decay = 0.01});
    for (const int64_t limit : {options.classes, int64_t{1}, int64_t{0}}) {  // then only shard 0 has labels; then none
      const Tensor x = randn({24, 5}, exact()).set_requires_grad();
      const Tensor own_x = own_rows(x, world).detach().set_requires_grad();
      const Tensor labels = labels_below(limit);
      const Classification expected = alone.classify(x, labels);
      const Classification actual = split.classify(own_x, own_rows(labels, world));
      EXPECT_TRUE(close(actual.loss, expected.loss, 1e-13));
      EXPECT_TRUE(close(actual.sample_losses, own_rows(expected.sample_losses, world), 1e-13));
      EXPECT_TRUE(same(actual.correct, expected.correct));
      expected.loss.backward();
      actual.loss.backward();
      EXPECT_TRUE(close(own_x.grad(), own_rows(x.grad(), world), 1e-13));
      for (nn::Sgd* optimizer : {&first, &second}) {
        optimizer->step();
        optimizer->zero_grad();
      }
    }
    for (const auto& [name, parameter] : split.named_parameters()) {
      EXPECT_TRUE(close(parameter.master(), own_rows(alone.state().at(name), world), 1e-13)) << name;
    }
    const Tensor x = randn({24, 5}, exact());
    EXPECT_TRUE(same(split.predict(own_rows(x, world), 5).indices, own_rows(alone.predict(x, 5).indices, world)));
  }
}

TEST_P(Sharded, TheKernelsForHopperFollowThePortableOnesOfOneProcess) {
  if (!device().is_cuda()) GTEST_SKIP() << "a CPU has no others";
  const nn::ClassifierOptions cases[] = {
      {.features = 512},
      {.features = 72, .head = {.kind = HeadKind::fc, .label_smoothing = 0.1}},
      {.features = 776, .head = {.scale = 80}, .sample_rate = 0.3},
      {.features = 264, .sub_centers = 3},
      {.features = 1024, .head = {.label_smoothing = 0.1}, .storage = DType::bfloat16}};
  for (nn::ClassifierOptions options : cases) {
    SCOPED_TRACE(options.features);
    options.classes = 3001;
    options.compute = {DType::bfloat16, device()};
    const nn::DistributedClassifier split(options, world);
    options.head.hopper_kernels = false;
    const nn::DistributedClassifier alone(options);
    const Tensor x = randn({24, options.features}, {.device = device()});
    const Tensor labels = labels_below(options.classes);
    const auto step = [](const nn::DistributedClassifier& head, const Tensor& features, const Tensor& targets) {
      nn::Sgd optimizer(head, {.momentum = 0.9});
      const Classification result = head.classify(features.set_requires_grad(), targets);
      result.loss.backward();
      optimizer.step();
      return std::vector{result.sample_losses, features.grad(),
                         optimizer.state().at("weight.momentum").to(DType::float32)};
    };
    const auto expected = step(alone, x.clone(), labels);
    const auto actual = step(split, own_rows(x, world).clone(), own_rows(labels, world));
    for (size_t i = 0; i < expected.size(); ++i) {
      const double size = max(abs(expected[i])).item();
      EXPECT_TRUE(close(actual[i] / size, own_rows(expected[i], world) / size, 0.03)) << "result " << i;
    }
  }
}

TEST_P(Sharded, ACallersMarginsAreThoseOfItsOwnSamples) {
  const nn::ClassifierOptions options{.classes = 10, .features = 6, .compute = exact()};
  const Tensor x = randn({24, 6}, exact());
  const Tensor labels = labels_below(10);
  const Tensor margins = rand({24}, exact());
  const Tensor own = own_rows(margins, world);
  const nn::DistributedClassifier split(options, world);
  EXPECT_TRUE(close(split.classify_with_margins(own_rows(x, world), own_rows(labels, world), {own, own / 3}).loss,
                    nn::DistributedClassifier(options).classify_with_margins(x, labels, {margins, margins / 3}).loss,
                    1e-13));
}

TEST_P(Sharded, Bfloat16RowsAreRoundedAsInOneProcess) {
  const auto trained = [&](const Group& group) {
    const nn::DistributedClassifier head(
        {.classes = 29, .features = 6, .sub_centers = 2, .compute = {.device = device()}, .storage = DType::bfloat16},
        group);
    nn::AdamW optimizer(head, {});
    for (int step = 0; step < 3; ++step) {
      sum(square(head.weight().value())).backward();
      optimizer.step();
      optimizer.zero_grad();
    }
    return head.weight().master();
  };
  EXPECT_TRUE(same(trained(world), own_rows(trained({}), world)));
}

TEST_P(Sharded, OneRanksGradientThatIsNotFiniteBlocksTheStepOnAll) {
  const nn::DistributedClassifier head({.classes = 10, .features = 6, .compute = exact()}, world);
  nn::Sgd optimizer(head, {});
  const Tensor before = head.weight().master().clone();
  (sum(head.weight().value()) * (world.rank() == world.size() - 1 ? std::nan("") : 1)).backward();
  optimizer.step();
  EXPECT_EQ(optimizer.failed_step().item(), 1);
  EXPECT_TRUE(same(head.weight().master(), before));
}

TEST_P(Sharded, ATieForTheBestLogitIsNotCorrect) {
  const Tensor logits = zeros({9, 3}, exact());  // by class, then sample
  slice(slice(logits, 0, 0, 1), 1, 1, 3).fill(1);
  slice(slice(logits, 0, 8, 9), 1, 2, 3).fill(1);
  const Tensor labels = shard_index(zeros({3}, {DType::int64, device()}), 9, world.size(), world.rank());
  EXPECT_EQ(softmax_with_cross_entropy(transpose(own_rows(logits, world)), labels, world).correct.item(), 1);
}

TEST_P(Sharded, ShardOutputsAndCallerMadeLogitsAgree) {
  const nn::DistributedClassifier head({.classes = 10, .features = 6, .compute = exact()}, world);
  const Tensor labels = labels_below(10);
  const Classification result =
      head.arcmargin_classify(own_rows(randn({24, 2, 3}, exact()), world), own_rows(labels, world),
                              {.margin = 0.2, .scale = 4, .outputs = {.logit = true, .prob = true}});
  EXPECT_EQ(result.shard_dim, head.range().count);
  EXPECT_TRUE(same(result.shard_label, shard_index(labels, 10, world.size(), world.rank())));

  const Tensor logits = result.shard_logit.clone().set_requires_grad();
  const Classification again = softmax_with_cross_entropy(logits, result.shard_label, world);
  EXPECT_TRUE(close(again.loss, result.loss, 1e-13));
  EXPECT_TRUE(close(again.shard_prob, result.shard_prob, 1e-13));
  again.loss.backward();

  const Tensor whole = zeros({10, 24}, exact());
  own_rows(whole, world).copy_from(transpose(result.shard_logit));
  const Tensor all = world.all_reduce(whole).set_requires_grad();
  const Tensor expected = cross_entropy(transpose(all), labels);
  expected.backward();
  EXPECT_TRUE(close(again.loss, expected, 1e-13));
  EXPECT_TRUE(close(transpose(logits.grad()), own_rows(all.grad(), world), 1e-13));
  EXPECT_TRUE(throws([&] { head.fc_classify(all, labels); }, "cannot serve the other head"));
}

TEST_P(Sharded, LinearEqualsOneProcess) {
  nn::ShardedLinear alone(4, 11, {});
  nn::ShardedLinear split(4, 11, world);
  alone.to(exact());
  split.to(exact());
  const Tensor x = randn({24, 4}, exact()).set_requires_grad();
  const Tensor own_x = own_rows(x, world).detach().set_requires_grad();
  const Tensor expected = linear(x, alone.weight().value(), alone.bias().value());
  const Tensor actual = split(own_x);
  EXPECT_TRUE(close(actual, own_rows(expected, world), 1e-14));
  sum(exp(expected)).backward();
  sum(exp(actual)).backward();
  EXPECT_TRUE(close(own_x.grad(), own_rows(x.grad(), world), 1e-13));
  EXPECT_TRUE(close(split.weight().grad(), own_rows(alone.weight().grad(), world), 1e-13));
  EXPECT_TRUE(close(split.bias().grad(), own_rows(alone.bias().grad(), world), 1e-13));
}

/// Has a parameter that only rank 0's samples reach, and one that none do.
class Network : public nn::Sequential {
 public:
  Network() {
    add<nn::Linear>(3, 8);
    add<nn::BatchNorm>(8);
    add<nn::Linear>(8, 2);
    add_parameter("unused", ones({2}));
  }

  nn::Parameter rare = add_parameter("rare", ones({}));
};

TEST_P(Sharded, DataParallelWithUnequalBatchesEqualsOneProcess) {
  const Tensor x = randn({29, 3}, exact());
  const auto train = [&](const Group& group) {
    manual_seed(group.rank());
    const auto network = std::make_shared<Network>();
    network->to(exact());
    nn::DataParallel parallel(network, group, {.bucket_bytes = 2000});
    nn::synchronize_batch_norm(parallel, group);
    nn::Sgd optimizer(parallel, {.momentum = 0.9, .weight_decay = 0.1});
    optimizer.set_clip_norm(0.5);
    const auto loss = [&](double shift) { return sum(square(network->forward(own_rows(x, group) + shift) - 1)) / 29; };
    Graph step(device(), [&] {
      loss(1).backward();
      parallel.backward(group.rank() == 0 ? loss(0) + square(network->rare.value()) : loss(0));
      optimizer.step();
      optimizer.zero_grad();
    });
    for (int run = 0; run < 4; ++run) step.run();
    return network->state();
  };
  const TensorMap expected = train({});
  for (const auto& [name, tensor] : train(world)) EXPECT_TRUE(close(tensor, expected.at(name), 1e-13)) << name;
  EXPECT_TRUE(same(expected.at("unused"), ones({2})));
}

TEST_P(Sharded, SynchronisedNormIsRightFarFromZero) {
  const Tensor x = randn({1001, 8}, {.device = device()}) + 1000;
  nn::BatchNorm norm(8);
  norm.to(x.options());
  norm.synchronize(world);
  EXPECT_TRUE(close(norm(own_rows(x, world)), own_rows(batch_norm(x.to(DType::float64), {}), world), 2e-5));
}

}  // namespace
}  // namespace tessera::test
