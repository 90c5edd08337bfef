// What batch norm's two directions share.
#pragma once

#include <functional>

#include <tessera/core/autograd.h>
#include <tessera/core/kernel/launch.h>
#include <tessera/ops/checks.h>
#include <tessera/ops/norm/batch_norm_kernels.h>

namespace tessera::norm {

using Gather = std::function<Tensor(const Tensor&)>;

enum Input { x_input, residual_input, weight_input, bias_input, slope_input };
enum Saved { saved_x, saved_residual, saved_table, saved_signs };

/// The closure of a batch norm that recorded those.
struct Gradient {
  bool training;
  bool activated;
  Gather gather;
  Tensor sums;  ///< See `NormBelow`.

  void operator()(Backward& b) const;
};

/// Runs a coefficient kernel, around the exchange between ranks if there is one.
void run_per_channel(Device device, auto coefficients, const Gather& gather) {
  // These kernels last as long as their chain of loads, so where it would be long a channel gets the largest team.
  const bool many_parts = device.is_cuda() && coefficients.parts > 128 && coefficients.channels <= 512;
  const kernel::Rows channels{coefficients.channels, many_parts ? 1 << 20 : coefficients.parts};
  if (!gather) return kernel::for_each_row(device, channels, coefficients);
  const Tensor local = empty({1, channels.count, 3}, {DType::float64, device});
  coefficients.exchange = {.local = static_cast<kernel::Totals*>(local.raw())};
  kernel::for_each_row(device, channels, coefficients);
  const Tensor all = gather(local).contiguous();
  require_exactly("batch_norm", "what `gather` returns", all, {all.size(0), channels.count, 3}, local.options());
  coefficients.exchange = {.gathered = static_cast<const kernel::Totals*>(all.raw()), .ranks = all.size(0)};
  kernel::for_each_row(device, channels, coefficients);
}

/// One of the sums [any, channels, parts]; null if there are not so many.
template <class A>
A* plane_of(const Tensor& sums, int64_t index) {
  return sums.defined() && index < sums.size(0) ? sums.data<A>() + index * sums.size(1) * sums.size(2) : nullptr;
}

inline kernel::Ride ride_of(bool activated, bool summed) {
  using enum kernel::Ride;
  return activated ? (summed ? both : activation) : (summed ? sums : nothing);
}

/// Calls `body.operator()<T, Ride>()`.
void dispatch_ride(DType dtype, kernel::Ride ride, const auto& body) {
  dispatch_floating(dtype, [&]<class T>() {
    using enum kernel::Ride;
    if (ride == nothing) body.template operator()<T, nothing>();
    if (ride == activation) body.template operator()<T, activation>();
    if (ride == sums) body.template operator()<T, sums>();
    if (ride == both) body.template operator()<T, both>();
  });
}

}  // namespace tessera::norm
