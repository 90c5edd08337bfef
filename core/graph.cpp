#include <atomic>

#include <tessera/core/deferred.h>
#include <tessera/core/driver.h>
#include <tessera/core/error.h>
#include <tessera/core/graph.h>
#include <tessera/core/stream.h>

namespace tessera {
namespace {

std::atomic<int64_t> graph_passes = 0;
thread_local int64_t current_pass = 0;

}  // namespace

void require_host_access(std::string_view action) {
  require(current_pass == 0, "{} needs the host, so a graph could not replay it; do it outside the step", action);
}

int64_t graph_pass() { return current_pass; }

Graph::Graph(Device device, std::function<void()> work, GraphOptions options)
    : device_(device), work_(std::move(work)), options_(options) {}

void Graph::run() {
  require_host_access("running another graph");
  if (runs_ < options_.eager_runs) {
    allow_deferring(work_);
    ++runs_;
  } else if (device_.is_cuda() && options_.capture) {
    if (!captured()) capture();
    driver(device_).launch(executable_.get(), current_stream(device_).native());
  } else {
    run_checked();
  }
}

void Graph::run_checked() const {
  struct Inside {
    Inside() { current_pass = ++graph_passes; }
    ~Inside() { current_pass = 0; }
  } const inside;
  allow_deferring(work_);
}

void Graph::capture() {
  synchronize(device_);
  release_cached_memory(device_);  // the pool is about to need what the eager runs needed
  pool_ = std::make_unique<MemoryPool>(device_);
  const MemoryPool::Scope scope(*pool_);
  const Stream stream(device_);  // its own, so that other threads' work is not captured
  const StreamGuard guard(stream);
  executable_ = driver(device_).capture(stream.native(), [this] { run_checked(); });
}

}  // namespace tessera
