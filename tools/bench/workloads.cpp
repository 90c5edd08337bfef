#include <tessera/core/allocator.h>
#include <tessera/nn/classifier.h>
#include <tessera/nn/models/iresnet.h>
#include <tessera/nn/optimizer.h>
#include <tessera/ops/ops.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

constexpr nn::SgdOptions sgd{.lr = 0.01, .momentum = 0.9, .weight_decay = 5e-4};

TensorOptions on_gpu() { return {DType::bfloat16, Device::cuda()}; }

Tensor random_labels(int64_t batch, int64_t classes, Device device) {
  return (rand({batch}, {DType::float64, device}) * static_cast<double>(classes)).to(DType::int64);
}

/// A step that was blocked would skip its update, and look faster than it is.
void require_all_steps_made(const nn::Optimizer& optimizer) {
  require(optimizer.failed_step().item() == 0, "the benchmark's loss or gradient is not finite");
}

void measure_step(const std::string& name, const nn::IResNetOptions& model, const nn::ClassifierOptions& classifier,
                  int repeats) {
  constexpr int64_t batch = 128;
  const TensorOptions compute = classifier.compute;
  nn::IResNet network(model);
  network.to(compute);
  const nn::DistributedClassifier head(classifier);
  nn::Sgd optimizer({{network.named_parameters()}, {head.named_parameters()}}, sgd);
  optimizer.set_clip_norm(5);
  const Tensor images = randn({batch, model.channels, model.size[0], model.size[1]}, compute).channels_last();
  const Tensor labels = random_labels(batch, classifier.classes, compute.device);
  const auto train = [&] {
    head.classify(network(images), labels).loss.backward();
    optimizer.step();
    optimizer.zero_grad();
  };
  measure(name, compute.device, train, {.repeats = repeats, .samples = batch});
  require_all_steps_made(optimizer);
}

void measure_whole_step(std::string_view kind, int64_t classes) {
  const std::string name = text("{} iresnet50 B=128 C={}", kind, classes);
  release_cached_memory(Device::cuda());
  try {
    measure_step(name, {}, {.classes = classes, .features = 512, .compute = on_gpu()}, 15);
  } catch (const OutOfMemory&) {
    print_line(text(R"({{"case": "{}", "mode": "tessera", "error": "out of memory"}})", name));
  }
}

}  // namespace

void ceilings() {
  const Device device = Device::cuda();
  const Tensor source = randn({1 << 29}, {.device = device});
  const Tensor target = empty_like(source);
  measure("copy 2 GiB", device, [&] { copy_async(target, source); });
  const Tensor a = randn({8192, 8192}, on_gpu());
  const Tensor b = randn({8192, 8192}, on_gpu());
  measure("bf16 matmul 8192", device, [&] { matmul(a, b); });
}

void head() {
  const std::tuple<int64_t, int64_t, double> cases[] = {
      {1024, 250'000, 1}, {1024, 2'000'000, 1}, {128, 2'000'000, 1}, {1024, 2'000'000, 0.1}};
  for (const auto& [batch, classes, rate] : cases) {
    const nn::DistributedClassifier classifier(
        {.classes = classes, .features = 512, .sample_rate = rate, .compute = on_gpu()});
    nn::Sgd optimizer(classifier, sgd);
    const Tensor x = randn({batch, 512}, {.device = Device::cuda()}).set_requires_grad();
    const Tensor labels = random_labels(batch, classes, x.device());
    const auto train = [&] {
      classifier.classify(x, labels).loss.backward();
      optimizer.step();
      optimizer.zero_grad();
      x.zero_grad();
    };
    const std::string sampling = rate < 1 ? text(" sample_rate={}", rate) : "";
    measure(text("head B={} C={}{}", batch, classes, sampling), x.device(), train, {.repeats = 7});
    require_all_steps_made(optimizer);
  }
}

void step() {
  for (const int64_t classes : {10'000, 93'431, 500'000, 2'000'000, 4'000'000, 8'000'000, 14'000'000}) {
    measure_whole_step("step", classes);
    if (classes != 93'431) continue;
    set_deterministic(false);
    measure_whole_step("unordered step", classes);
    set_deterministic(true);
  }
}

void cpu() {
  measure_step("cpu fashion B=128",
               {.widths = {16, 32, 64}, .depths = {1, 1, 1}, .embedding = 64, .channels = 1, .size = {28, 28}},
               {.classes = 10, .features = 64, .head = {.margin = 0.3, .scale = 16}}, 101);
}

}  // namespace tessera::bench
