// The `tessera` command with an operator, a model and a data set of one's own.
//
//   extension train spirals.yaml
#include <cmath>
#include <cstring>
#include <numbers>

#include <tessera/core/kernel/launch.h>
#include <tessera/tessera.h>

#include "sine.h"

namespace ts = tessera;

namespace {

/// The operator: sin(frequency * input), with its gradient.
ts::Tensor sine(const ts::Tensor& input, double frequency) {
  ts::require(ts::is_floating(input.dtype()), "sine: needs floating values, but got {}", input);
  const ts::Tensor x = input.contiguous();
  const ts::Tensor y = ts::empty_like(x);
  ts::dispatch_floating(x.dtype(), [&]<class T>() {
    ts::kernel::for_each_index(x.device(), x.numel(), Sine<T>{y.data<T>(), x.data<T>(), ts::Wide<T>(frequency)});
  });
  ts::record({y}, {x}, /*saved=*/{x}, [frequency](ts::Backward& b) {
    const ts::Tensor dy = b.grad(0).contiguous();
    const ts::Tensor dx = ts::empty_like(dy);
    ts::dispatch_floating(dy.dtype(), [&]<class T>() {
      const SineGradient<T> kernel{dx.data<T>(), dy.data<T>(), b.saved(0).data<T>(), ts::Wide<T>(frequency)};
      ts::kernel::for_each_index(dx.device(), dx.numel(), kernel);
    });
    b.give(0, dx);
  });
  return y;
}

struct WavesOptions {
  int64_t width = 64;
  double frequency = 1;
};

void describe(ts::config::Section& section, WavesOptions& options) {
  section.key("width", options.width, "The number of waves.").at_least(1);
  section.key("frequency", options.frequency, "Multiplies the sine's argument.").above(0);
}

/// The model: a linear layer and the sine.
class Waves : public ts::nn::Layer {
 public:
  Waves(int64_t inputs, const WavesOptions& options)
      : linear_(add_module("linear", std::make_shared<ts::nn::Linear>(inputs, options.width))),
        frequency_(options.frequency) {}

  ts::Tensor forward(const ts::Tensor& x) override { return sine(linear_(ts::flatten(x, 1)), frequency_); }

 private:
  ts::nn::Linear& linear_;
  double frequency_;
};

ts::Model make_waves(const WavesOptions& options, const ts::ModelContext& context) {
  return {std::make_shared<Waves>(ts::element_count(context.input.shape), options), options.width};
}

struct SpiralsOptions {
  int64_t arms = 3;
  int64_t samples = 1000;
};

void describe(ts::config::Section& section, SpiralsOptions& options) {
  section.key("arms", options.arms, "The number of classes.").at_least(2);
  section.key("samples", options.samples, "The points in an epoch.").at_least(1);
}

/// The data set: random points in the plane, on arms that wind around each other.
class Spirals : public ts::Dataset {
 public:
  explicit Spirals(const SpiralsOptions& options) : options_(options) {}

  std::string source() const override { return "spirals"; }
  int64_t size() const override { return options_.samples; }
  ts::SampleLayout layout() const override { return {{2}, ts::DType::float32}; }
  int64_t classes() const override { return options_.arms; }
  uint64_t fingerprint() const override { return ts::Fingerprint().add(size()).add(classes()).value(); }

  int64_t read(int64_t index, ts::RandomStream& random, std::span<uint8_t> input) const override {
    const int64_t arm = index % classes();
    const double radius = 0.2 + 0.8 * random.uniform();
    const double angle = 2 * std::numbers::pi * (radius + double(arm) / classes());
    const float point[] = {float(radius * std::cos(angle)), float(radius * std::sin(angle))};
    std::memcpy(input.data(), point, sizeof point);
    return arm;
  }

 private:
  SpiralsOptions options_;
};

ts::DatasetPointer open_spirals(const SpiralsOptions& options, const ts::DatasetContext& /*context*/) {
  return std::make_shared<Spirals>(options);
}

}  // namespace

int main(int argc, char** argv) {
  ts::Registry registry = ts::builtin_registry();
  registry.models.add<WavesOptions>("waves", "Sines of linear functions of the input.", make_waves);
  registry.datasets.add<SpiralsOptions>("spirals", "Points on the arms of a spiral.", open_spirals);
  return ts::run_cli(argc, argv, registry);
}
