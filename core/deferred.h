// A peephole over a graph's work, one operator wide. An operator may hold back its last kernel, so that the next one
// can take that into its own. Whatever else this thread does with a stream or with a tensor's address runs it first.
#pragma once

#include <functional>
#include <optional>
#include <utility>

#include <tessera/core/device.h>

namespace tessera {

/// Calls `work`, during which operators may defer, and runs what they leave. Only a `Graph` does this: elsewhere a
/// program may order its own CUDA calls by means that Tessera cannot see.
void allow_deferring(const std::function<void()>& work);

/// Holds `launch` back for the current stream on `device`, or calls it if that is not allowed. It must own the tensors
/// that it touches.
void defer(Device device, std::function<void()> launch);
void run_deferred();

/// What is held back for the current stream on `device`, or null.
std::function<void()>* find_deferred(Device device);

/// The same if it is a `Launch`, which is then the caller's to run.
template <class Launch>
std::optional<Launch> take_deferred(Device device) {
  std::function<void()>* const held = find_deferred(device);
  if (held == nullptr || held->target<Launch>() == nullptr) return std::nullopt;
  return std::move(*std::exchange(*held, nullptr).template target<Launch>());
}

}  // namespace tessera
