#include <array>
#include <bit>
#include <map>
#include <mutex>

#include <tessera/core/kernel/launch.h>
#include <tessera/core/random.h>
#include <tessera/core/random_kernels.h>
#include <tessera/core/random_replay.h>

namespace tessera {
namespace {

using KeyWords = std::array<int64_t, 2>;

Tensor as_tensor(RandomKey key) {
  const auto words = std::bit_cast<KeyWords>(key);
  return from_values(std::vector(words.begin(), words.end()));
}

thread_local Tensor replayed_key;  // stands in for its device's generator

struct Generators {
  std::mutex mutex;
  RandomKey start;
  int64_t part = 0;
  std::map<int, Tensor> keys;  // by device; each keeps its address, which graphs hold

  const Tensor& key_on(Device device) {
    if (replayed_key.defined() && replayed_key.device() == device) return replayed_key;
    Tensor& key = keys[device.index()];
    if (!key.defined()) key = as_tensor(start).to(device);
    return key;
  }
};

Generators& generators() {
  static Generators all;
  return all;
}

void fill_random(const Tensor& tensor, int64_t first, const RandomKey* generator, RandomKey key, bool normal,
                 double scale) {
  require(is_floating(tensor.dtype()) && tensor.is_contiguous(),
          "random numbers need a contiguous tensor of a floating type, but got {}", tensor);
  const int64_t count = tensor.numel();
  dispatch_floating(tensor.dtype(), [&]<class T>() {
    kernel::for_each_index(tensor.device(), kernel::divide_up(first % 4 + count, 4),
                           kernel::Draw<T>{tensor.data<T>(), first, count, generator, key, normal, scale});
  });
  tensor.mark_changed();
}

Tensor draw(const Shape& shape, TensorOptions options, bool normal) {
  const Tensor tensor = empty(shape, options);
  const std::scoped_lock lock(generators().mutex);
  auto* generator = static_cast<RandomKey*>(generators().key_on(options.device).raw());
  fill_random(tensor, generators().part * tensor.numel(), generator, {}, normal, 1);
  kernel::for_each_index(options.device, 1, kernel::Advance{generator});
  return tensor;
}

}  // namespace

void seed_generators(RandomKey key) {
  const std::scoped_lock lock(generators().mutex);
  generators().start = key;
  for (const auto& [device, state] : generators().keys) {
    if (state.defined()) state.copy_from(as_tensor(key));
  }
}

RandomKey generator_key(Device device) {
  const std::scoped_lock lock(generators().mutex);
  const auto words = generators().key_on(device).to_vector<int64_t>();
  return std::bit_cast<RandomKey>(KeyWords{words[0], words[1]});
}

void set_generator_part(int64_t part) {
  require(part >= 0, "set_generator_part: the part is {}, but cannot be negative", part);
  const std::scoped_lock lock(generators().mutex);
  generators().part = part;
}

RandomDraw take_draw(Device device) {
  const std::scoped_lock lock(generators().mutex);
  const Tensor& generator = generators().key_on(device);
  RandomDraw draw{generator.clone(), generators().part};
  kernel::for_each_index(device, 1, kernel::Advance{static_cast<RandomKey*>(generator.raw())});
  return draw;
}

Tensor generator_snapshot(Device device) {
  const std::scoped_lock lock(generators().mutex);
  return generators().key_on(device).clone();
}

ReplayDraws::ReplayDraws(const Tensor& snapshot) : outer_(std::exchange(replayed_key, snapshot.clone())) {}
ReplayDraws::~ReplayDraws() { replayed_key = std::move(outer_); }

Tensor rand(const Shape& shape, TensorOptions options) { return draw(shape, options, false); }
Tensor randn(const Shape& shape, TensorOptions options) { return draw(shape, options, true); }

void fill_normal(const Tensor& tensor, double deviation, RandomKey key, int64_t first) {
  require(first >= 0, "fill_normal: the first index is {}, but cannot be negative", first);
  fill_random(tensor, first, nullptr, key, true, deviation);
}

}  // namespace tessera
