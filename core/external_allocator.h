#pragma once

#include <cstdint>
#include <memory>

#include <tessera/core/device.h>

namespace tessera {

/// Another framework's allocator. Two caches that share a card starve each other, so a guest takes its host's memory.
class ExternalAllocator {
 public:
  virtual ~ExternalAllocator() = default;

  /// Memory for work on `current_stream(device)`, aligned to 256 on a GPU and to 16 on the CPU. Its deleter may run on
  /// any thread, after this object is gone and while that work is still queued. Throws if there is none.
  virtual std::shared_ptr<void> allocate(Device device, int64_t bytes) = 0;
  /// What it could hand out without asking the system.
  virtual int64_t cached_bytes(Device device) = 0;
};

/// Has `allocator` serve this thread for a scope, unseen by `memory_stats`. Meanwhile `backward` keeps to the current
/// stream, since the host knows of no other.
class AllocatorGuard {
 public:
  explicit AllocatorGuard(ExternalAllocator& allocator);
  ~AllocatorGuard();
  AllocatorGuard(const AllocatorGuard&) = delete;
  AllocatorGuard& operator=(const AllocatorGuard&) = delete;

  static bool active();

 private:
  ExternalAllocator* outer_;
};

}  // namespace tessera
