#pragma once

#include <cstdint>
#include <memory>

#include <tessera/core/device.h>

namespace tessera {

/// `bytes` of memory on `device`, aligned to 256, which returns to a cache with its last owner. A GPU block is reused
/// only by the stream that asked for it, so nothing waits when one is freed. Throws `OutOfMemory`.
std::shared_ptr<void> allocate(Device device, int64_t bytes);

struct MemoryStats {
  int64_t in_use = 0;              ///< Bytes that tensors hold.
  int64_t peak = 0;                ///< The most since `reset_peak_memory`.
  int64_t reserved = 0;            ///< In use or cached.
  int64_t system_allocations = 0;  ///< How often the cache could not serve a request.
};

MemoryStats memory_stats(Device device);
void reset_peak_memory(Device device);

/// Bytes that could still be allocated: those that the system has free, and those in the cache.
int64_t available_memory(Device device);

/// Hands the cached blocks back to the system.
void release_cached_memory(Device device);

/// The memory of one captured graph. A graph replays with the addresses that it was captured with, so a block that is
/// allocated or freed during the capture serves nobody else while the pool lives.
class MemoryPool {
 public:
  explicit MemoryPool(Device device);
  ~MemoryPool();
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;

  /// Routes this thread's allocations on the pool's device to it, for a scope.
  class Scope {
   public:
    explicit Scope(const MemoryPool& pool);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    const MemoryPool* outer_;
  };

  Device device() const { return device_; }
  int64_t id() const { return id_; }

 private:
  Device device_;
  int64_t id_;
};

}  // namespace tessera
