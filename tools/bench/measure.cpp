#include <algorithm>
#include <cstdio>
#include <vector>

#include <tessera/core/autograd.h>
#include <tessera/core/graph.h>
#include <tessera/core/random.h>
#include <tessera/core/stream.h>
#include <tessera/distributed/group.h>

#include "measure.h"

namespace tessera::bench {

void print_line(const std::string& json) {
  if (Group::world().rank() != 0) return;
  std::puts(json.c_str());
  std::fflush(stdout);
}

double median_seconds(Device device, const std::function<void()>& work, const MeasureOptions& options) {
  Graph graph(device, [&] {
    for (int call = 0; call < options.calls; ++call) work();
  });
  const auto run_once = [&] { options.on_host ? work() : graph.run(); };
  const int warm_up = options.on_host ? 1 : GraphOptions().eager_runs + 3;
  for (int run = 0; run < warm_up; ++run) run_once();

  const Stream stream = current_stream(device);
  stream.synchronize();
  std::vector<Event> events{stream.record()};
  for (int run = 0; run < options.repeats; ++run) {
    run_once();
    events.push_back(stream.record());
  }
  std::vector<double> seconds;
  for (size_t i = 1; i < events.size(); ++i) seconds.push_back(events[i].seconds_since(events[i - 1]));
  std::sort(seconds.begin(), seconds.end());
  return seconds[seconds.size() / 2] / options.calls;
}

void measure(const std::string& name, Device device, const std::function<void()>& work, MeasureOptions options) {
  reset_peak_memory(device);
  const double median = median_seconds(device, work, options);
  const std::string rate = options.samples > 0 ? text(R"(, "images_per_s": {:.0f})", options.samples / median) : "";
  print_line(text(R"({{"case": {:?}, "mode": "tessera", "ms": {:.4f}, "gib": {:.2f}{}}})", name, 1e3 * median,
                  static_cast<double>(memory_stats(device).peak) / (1 << 30), rate));
}

void measure_both_passes(const std::string& name, const std::vector<Tensor>& inputs,
                         const std::function<Tensor(const std::vector<Tensor>&)>& compute, MeasureOptions options) {
  const Tensor result = compute(inputs);
  const Tensor cotangent = empty_like(result);
  cotangent.copy_from(randn(result.shape(), result.options()));
  const Tensor source = zeros({}).set_requires_grad();
  const auto both_passes = [&] {
    std::vector<Tensor> tracked;
    for (const Tensor& input : inputs) {
      tracked.push_back(input.detach());
      record({tracked.back()}, {source}, {}, [](Backward&) {});
    }
    compute(tracked).backward(cotangent);
  };
  measure(name, result.device(), both_passes, options);
}

}  // namespace tessera::bench
