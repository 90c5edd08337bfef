#include <algorithm>

#include <tessera/nn/moving_average.h>

namespace tessera::nn {

MovingAverage::MovingAverage(const Module& module, double decay)
    : parameters_(module.parameters()), live_(module.state()), decay_(decay) {
  require(0 <= decay && decay < 1, "MovingAverage: the decay is {}, but must lie in [0, 1)", decay);
  const auto [dtype, device] = module.compute_options();
  for (const auto& [name, parameter] : module.named_parameters()) {
    if (parameter.options().sharded) live_.erase(name);
  }
  std::erase_if(live_, [](const auto& named) { return !is_floating(named.second.dtype()); });

  // average -= rate * (average - live) is a step of SGD with a weight decay of 1, whose gradient is -live.
  std::vector<UpdateTarget> targets;
  for (const auto& [name, live] : live_) {
    averages_[name] = empty_like(live);
    targets.push_back({.master = averages_[name], .gradient = live, .rule = {.weight_decay = 1}});
  }
  batch_.assign(std::move(targets), {wide(dtype), device});
  minus_one_ = full({}, -1, {DType::float64, device});
  rate_ = full({}, 1 - decay, {DType::float64, device});
  restart();
}

void MovingAverage::restart() const {
  for (const auto& [name, live] : live_) averages_.at(name).copy_from(live);
}

void MovingAverage::begin_step(int64_t done) const { rate_.fill(std::max(1 - decay_, 9 / (10. + done))); }

void MovingAverage::update(const Tensor& failed_step) const {
  batch_.update({.lr = rate_, .failed_step = failed_step, .gradient_scale = minus_one_});
}

void MovingAverage::exchange() const {
  for (const auto& [name, live] : live_) {
    const Tensor kept = live.clone();
    live.copy_from(averages_.at(name));
    averages_.at(name).copy_from(kept);
  }
  for (const Parameter& parameter : parameters_) parameter.compute_copy();  // for which a replay would not ask
}

}  // namespace tessera::nn
