// Training repeats the same sizes, so the cache keeps whole blocks by size and never splits one. That also leaves each
// tensor in an allocation of its own, where a sanitizer can see an overrun.
#include <algorithm>
#include <atomic>
#include <cstdlib>
#include <map>
#include <mutex>
#include <set>
#include <tuple>

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

#include <tessera/core/allocator.h>
#include <tessera/core/driver.h>
#include <tessera/core/error.h>
#include <tessera/core/external_allocator.h>
#include <tessera/core/host_memory.h>
#include <tessera/core/stream.h>

namespace tessera {
namespace {

constexpr int64_t alignment = 256;
constexpr int64_t host_cache_limit = int64_t{2} << 30;
constexpr int64_t large_host_block = 64 << 20;  // to fill one takes far longer than to ask if there is room
constexpr int64_t shared_pool = 0;

thread_local const MemoryPool* active_pool = nullptr;
thread_local ExternalAllocator* external_allocator = nullptr;

/// Ordered so that the blocks that may serve a request are adjacent, smallest first.
struct BlockKey {
  int64_t pool;
  uintptr_t stream;
  int64_t bytes;
  auto operator<=>(const BlockKey&) const = default;
};

struct Block {
  std::shared_ptr<void> memory;
  Stream stream;  // held so that no later stream gets its address
};

int64_t system_free_bytes(Device device) { return device.is_cuda() ? driver(device).free_bytes() : own_host_memory(); }

class Cache {
 public:
  explicit Cache(Device device) : device_(device) {}

  std::shared_ptr<void> allocate(int64_t bytes) {
    const Stream stream = current_stream(device_);
    BlockKey key{pool(), reinterpret_cast<uintptr_t>(stream.native()), (bytes + alignment - 1) / alignment * alignment};
    const std::scoped_lock lock(mutex_);
    Block block = take_cached(key);
    if (!block.memory) block = {take_fresh(key.bytes), stream};
    stats_.in_use += key.bytes;
    stats_.peak = std::max(stats_.peak, stats_.in_use);
    void* data = block.memory.get();
    allow_access(data, bytes, key.bytes);
    return {data, [this, key, block = std::move(block)](void*) mutable { give_back(key, std::move(block)); }};
  }

  MemoryStats stats() {
    const std::scoped_lock lock(mutex_);
    return stats_;
  }

  void reset_peak() {
    const std::scoped_lock lock(mutex_);
    stats_.peak = stats_.in_use;
  }

  int64_t available() {
    const std::scoped_lock lock(mutex_);
    int64_t bytes = system_free_bytes(device_);
    for (const auto& [key, block] : cached_) bytes += key.pool == shared_pool || key.pool == pool() ? key.bytes : 0;
    return bytes;
  }

  void open_pool(int64_t id) {
    const std::scoped_lock lock(mutex_);
    open_pools_.insert(id);
  }

  /// Frees a pool's cached blocks. Unless it is the shared one, its other blocks are freed as they come back.
  void close_pool(int64_t id) {
    const std::scoped_lock lock(mutex_);
    open_pools_.erase(id);
    release(id);
  }

 private:
  int64_t pool() const {
    return active_pool != nullptr && active_pool->device() == device_ ? active_pool->id() : shared_pool;
  }

  /// To AddressSanitizer a block's padding, and all of a cached block, would otherwise be memory in use.
  void allow_access([[maybe_unused]] void* block, [[maybe_unused]] int64_t allowed,
                    [[maybe_unused]] int64_t bytes) const {
#ifdef __SANITIZE_ADDRESS__
    if (device_.is_cuda()) return;
    ASAN_POISON_MEMORY_REGION(block, bytes);
    ASAN_UNPOISON_MEMORY_REGION(block, allowed);
#endif
  }

  /// The smallest cached block that wastes at most a quarter of the request. `key` gets its size.
  Block take_cached(BlockKey& key) {
    const auto found = cached_.lower_bound(key);
    if (found == cached_.end() || found->first > BlockKey{key.pool, key.stream, key.bytes + key.bytes / 4}) return {};
    key = found->first;
    return std::move(cached_.extract(found).mapped());
  }

  std::shared_ptr<void> ask_system(int64_t bytes) const {
    if (device_.is_cuda()) return driver(device_).allocate(bytes, Driver::Memory::device);
    if (bytes >= large_host_block && !host_can_supply(bytes)) return nullptr;
    return {std::aligned_alloc(alignment, bytes), std::free};
  }

  std::shared_ptr<void> take_fresh(int64_t bytes) {
    if (!device_.is_cuda() && stats_.reserved - stats_.in_use > host_cache_limit) release(shared_pool);
    std::shared_ptr<void> memory = ask_system(bytes);
    if (!memory && pool() == shared_pool) {  // freeing waits for the device, which a capture cannot do
      release(shared_pool);
      memory = ask_system(bytes);
    }
    if (!memory) {
      fail<OutOfMemory>("out of memory on {}: asked for {}, with {} in use and {} free", device_, format_bytes(bytes),
                        format_bytes(stats_.in_use), format_bytes(system_free_bytes(device_)));
    }
    stats_.reserved += bytes;
    ++stats_.system_allocations;
    return memory;
  }

  void give_back(BlockKey key, Block block) {
    const std::scoped_lock lock(mutex_);
    stats_.in_use -= key.bytes;
    allow_access(block.memory.get(), 0, key.bytes);
    if (pool() != shared_pool && key.pool != pool()) key = {pool(), 0, key.bytes};  // retired: no stream matches
    if (key.pool == shared_pool || open_pools_.contains(key.pool)) {
      cached_.emplace(key, std::move(block));
    } else {
      stats_.reserved -= key.bytes;
    }
  }

  void release(int64_t id) {
    const auto first = cached_.lower_bound({id, 0, 0});
    const auto last = cached_.lower_bound({id + 1, 0, 0});
    for (auto entry = first; entry != last; ++entry) stats_.reserved -= entry->first.bytes;
    cached_.erase(first, last);
  }

  Device device_;
  std::mutex mutex_;
  std::multimap<BlockKey, Block> cached_;
  std::set<int64_t> open_pools_;
  MemoryStats stats_;
};

Cache& cache_of(Device device) {
  static std::mutex mutex;
  static auto& caches = *new std::map<int, Cache>;  // never destroyed: static tensors are freed after it would be
  const std::scoped_lock lock(mutex);
  return caches.try_emplace(device.index(), device).first->second;
}

int64_t next_pool_id() {
  static std::atomic<int64_t> last = shared_pool;
  return ++last;
}

}  // namespace

std::shared_ptr<void> allocate(Device device, int64_t bytes) {
  bytes = std::max<int64_t>(bytes, 1);
  return AllocatorGuard::active() ? external_allocator->allocate(device, bytes) : cache_of(device).allocate(bytes);
}

int64_t available_memory(Device device) {
  if (!AllocatorGuard::active()) return cache_of(device).available();
  return system_free_bytes(device) + external_allocator->cached_bytes(device);
}

MemoryStats memory_stats(Device device) { return cache_of(device).stats(); }
void reset_peak_memory(Device device) { cache_of(device).reset_peak(); }
void release_cached_memory(Device device) { cache_of(device).close_pool(shared_pool); }

MemoryPool::MemoryPool(Device device) : device_(device), id_(next_pool_id()) { cache_of(device).open_pool(id_); }
MemoryPool::~MemoryPool() { cache_of(device_).close_pool(id_); }

MemoryPool::Scope::Scope(const MemoryPool& pool) : outer_(std::exchange(active_pool, &pool)) {}
MemoryPool::Scope::~Scope() { active_pool = outer_; }

AllocatorGuard::AllocatorGuard(ExternalAllocator& allocator) : outer_(std::exchange(external_allocator, &allocator)) {}
AllocatorGuard::~AllocatorGuard() { external_allocator = outer_; }
bool AllocatorGuard::active() { return external_allocator != nullptr; }

}  // namespace tessera
