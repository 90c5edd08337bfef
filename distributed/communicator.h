#pragma once

#include <atomic>
#include <optional>

#include <tessera/distributed/transport.h>

namespace tessera {

/// What the handles on one group share. Before each collective the hosts compare what they are about to do, so a rank
/// that disagrees or never comes is an error with a name, and not a hang. A replayed graph has no need of that.
class Communicator {
 public:
  /// Without a transport it is this process alone.
  explicit Communicator(std::unique_ptr<HostTransport> host = nullptr) : host_(std::move(host)) {}

  int rank() const { return host_ ? host_->rank() : 0; }
  int size() const { return host_ ? host_->size() : 1; }

  /// On the CPU it is done on return; on a GPU, queued on the current stream.
  void run(const Collective& call);
  /// Returns once every rank has come to the same `action`.
  void agree_on(const std::string& action);

  std::shared_ptr<Communicator> split(int color, int key);
  std::shared_ptr<Communicator> split_by_host();

  const Stream& own_stream(Device device);

  /// In seconds. Shared with the thread that watches the GPU, which may outlive the group.
  const std::shared_ptr<std::atomic<double>> timeout = std::make_shared<std::atomic<double>>(600);

 private:
  void run_on_host(const Collective& call, const std::string& action);
  std::shared_ptr<Communicator> child(std::unique_ptr<HostTransport> host) const;

  std::unique_ptr<HostTransport> host_;
  std::unique_ptr<GpuTransport> gpu_;
  std::optional<Stream> gpu_stream_;
  bool timed_out_ = false;
};

/// What `Group::world` keeps.
std::shared_ptr<Communicator> find_world();

}  // namespace tessera
