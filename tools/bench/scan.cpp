#include <tessera/core/copy.h>
#include <tessera/core/random.h>
#include <tessera/ops/discounted/discounted.h>
#include <tessera/ops/elementwise/elementwise.h>

#include "measure.h"
#include "workloads.h"

namespace tessera::bench {
namespace {

void beside_a_copy(const std::string& workload, const Shape& shape, Device device, MeasureOptions options) {
  const std::string name = text("{} ({}, {})", workload, shape[0], shape[1]);
  const Tensor x = randn(shape, {.device = device});
  const Tensor y = empty_like(x);
  // On each device the faster of the two copies: the CPU's plain one has a single thread.
  const auto copy = [&] { device.is_cuda() ? copy_async(y, x) : y.copy_from(x); };
  measure(name + " copy", device, copy, options);
  measure(name + " right", device, [&] { discounted_cumsum_right(x, 0.99); }, options);
  measure(name + " left", device, [&] { discounted_cumsum_left(x, 0.99); }, options);
}

}  // namespace

void scan() {
  for (const Shape& shape : {Shape{10, 100'000}, {8192, 8192}, {262'144, 256}, {1, 1 << 26}}) {
    beside_a_copy("scan", shape, Device::cuda(), {.calls = 20});
  }
  const Tensor x = randn({2048, 32'768}, {.device = Device::cuda()});
  const Tensor y = empty_like(x);
  const Tensor done = rand(x.shape(), x.options()) < 0.01;
  const Tensor gammas = full({x.size(1)}, 0.99, x.options());
  const auto down = [&](const std::string& variant, const std::function<void()>& work) {
    measure("scan (2048, 32768) " + variant, x.device(), work, {.calls = 20});
  };
  down("copy", [&] { copy_async(y, x); });
  down("axis 0", [&] { discounted_cumsum_right(x, 0.99, {.axis = 0}); });
  down("axis 0 done gammas", [&] { discounted_cumsum_right(x, gammas, {.axis = 0, .done = done}); });
}

void cpu_scan() {
  for (const Shape& shape : {Shape{8192, 8192}, {1, 1 << 26}}) beside_a_copy("cpu scan", shape, Device::cpu(), {});
}

}  // namespace tessera::bench
