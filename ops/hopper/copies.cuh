// The Tensor Memory Accelerator (TMA), and the barriers that it signals.
#pragma once

#include <tessera/ops/hopper/launch.cuh>
#include <tessera/ops/tiles.cuh>

namespace tessera::kernel::hopper {

using tiles::address;

/// Of the same place in a block of the cluster.
__device__ inline uint32_t address_in(int block, const void* shared) {
  uint32_t twin;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(twin) : "r"(address(shared)), "r"(block));
  return twin;
}

template <class Layout>
__device__ Layout& shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return *reinterpret_cast<Layout*>(bytes);
}

/// The same at an address that the compiler cannot work out again inside a loop, as it otherwise does. By whole warps.
template <class Layout>
__device__ Layout& held_shared_memory() {
  return *static_cast<Layout*>(__cvta_shared_to_generic(__shfl_sync(~0U, address(&shared_memory<Layout>()), 0)));
}

/// A phase ends when enough threads have arrived, and the bytes that they announced have landed.
class Barrier {
 public:
  __device__ void expect_arrivals(int count) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address(this)), "r"(count) : "memory");
  }

  __device__ void arrive() { asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address(this)) : "memory"); }

  __device__ void arrive_expecting(uint32_t bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address(this)), "r"(bytes) : "memory");
  }

  /// At this barrier's twin in a block of the cluster.
  __device__ void arrive_in(int block) { arrive_at(address_in(block, this)); }
  __device__ static void arrive_at(uint32_t twin) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(twin) : "memory");
  }

  /// The same, for a thread that has written what that block will read.
  __device__ void deliver_to(int block) {
    asm volatile("mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%0];" ::"r"(address_in(block, this))
                 : "memory");
  }

  /// Whether `wait` would return at once. The warp goes on until it needs the answer.
  __device__ bool has_ended(uint32_t parity) {
    uint32_t ended;
    asm volatile("{ .reg .pred p; mbarrier.test_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                 : "=r"(ended)
                 : "r"(address(this)), "r"(parity)
                 : "memory");
    return ended != 0;
  }

  /// Until the latest phase of this parity has ended. On a new barrier, parity 1 has.
  __device__ void wait(uint32_t parity) {
    for (uint32_t ended = 0; ended == 0;) {
      asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
                   : "=r"(ended)
                   : "r"(address(this)), "r"(parity)
                   : "memory");
    }
  }

  /// The same, for what other blocks deliver.
  __device__ void receive(uint32_t parity) {
    for (uint32_t ended = 0; ended == 0;) {
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.acquire.cluster.shared::cta.b64 p, [%1], %2; "
          "selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(address(this)), "r"(parity)
          : "memory");
    }
  }

 private:
  uint64_t state_;
};

/// Where a box begins.
struct Corner {
  int row;
  int column;
  int matrix = 0;
};

__device__ inline void load_box(void* box, const CUtensorMap& map, Corner at, Barrier& filled) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4}], [%5];"
      :
      : "r"(address(box)), "l"(&map), "r"(at.column), "r"(at.row), "r"(at.matrix), "r"(address(&filled))
      : "memory");
}

/// Through a `pixel_map`.
__device__ inline void load_pixels(void* boxes, const CUtensorMap& map, PixelAxes at, Barrier& filled) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3, %4, %5}], [%6];"
      :
      : "r"(address(boxes)), "l"(&map), "r"(at.channel), "r"(at.image), "r"(at.x), "r"(at.y), "r"(address(&filled))
      : "memory");
}

/// Through an `every_second_map`: the pixels from `at` on, each moved `across` and `down`.
__device__ inline void load_every_second(void* box, const CUtensorMap& map, PixelAxes at, uint16_t across,
                                         uint16_t down, Barrier& filled) {
  asm volatile(
      "cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes "
      "[%0], [%1, {%2, %3, %4, %5}], [%6], {%7, %8};"
      :
      : "r"(address(box)), "l"(&map), "r"(at.channel), "r"(at.x), "r"(at.y), "r"(at.image), "r"(address(&filled)),
        "h"(across), "h"(down)
      : "memory");
}

/// All three are multiples of 16.
__device__ inline void load_bytes(void* to, const void* from, uint32_t bytes, Barrier& filled) {
  asm volatile("cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];"
               :
               : "r"(address(to)), "l"(from), "r"(bytes), "r"(address(&filled))
               : "memory");
}

/// To the same box and barrier in each of a cluster's `blocks`.
__device__ inline void multicast_box(void* box, const CUtensorMap& map, Corner at, Barrier& filled, int blocks) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3, %4}], [%5], %6;"
      :
      : "r"(address(box)), "l"(&map), "r"(at.column), "r"(at.row), "r"(at.matrix), "r"(address(&filled)),
        "h"(static_cast<uint16_t>((1 << blocks) - 1))
      : "memory");
}

/// A ring of slots that one thread fills. Unless `cluster` is 1, the blocks of a cluster, which lie along x, go round
/// theirs together.
template <class Slot, int Stages>
struct Ring {
  struct Barriers {
    Barrier filled[Stages];
    Barrier released[Stages];

    /// `reading_warps` counts those of the whole cluster.
    __device__ void prepare(int reading_warps, int writers = 1) {
      for (int stage = 0; stage < Stages; ++stage) {
        filled[stage].expect_arrivals(writers);
        released[stage].expect_arrivals(reading_warps);
      }
    }
  };
  using Slots = Slot[Stages];

  Slots& slots;
  Barriers& barriers;
  int cluster = 1;
  int stages = Stages;  ///< Those in use.
  int stage = 0;
  uint32_t lap = 0;
  int until_own_turn = blockIdx.x % cluster;

  __device__ void advance() {
    if (++stage == stages) stage = 0, lap ^= 1;
  }

  /// For the thread that fills the ring: waits for room, and has `load(slot, barrier)` bring `bytes` into it.
  __device__ void fill(const auto& load, uint32_t bytes = sizeof(Slot)) { fill(load, bytes, barriers.filled[stage]); }

  /// The same where others have work to do on the slot, after `arrival`, before they make it `filled`.
  __device__ void fill(const auto& load, uint32_t bytes, Barrier& arrival) {
    barriers.released[stage].wait(lap ^ 1);
    arrival.arrive_expecting(bytes);
    load(slots[stage], arrival);
    advance();
  }

  /// For `load`: a box that all blocks of the cluster need. They take turns to fetch it for all.
  __device__ void load_for_all(void* box, const CUtensorMap& map, Corner at, Barrier& filled) {
    if (cluster == 1) return load_box(box, map, at, filled);
    if (until_own_turn-- > 0) return;
    until_own_turn = cluster - 1;
    multicast_box(box, map, at, filled, cluster);
  }

  /// Fills a slot that is one such box.
  __device__ void fetch(const CUtensorMap& map, Corner at) {
    fill([&](Slot& box, Barrier& filled) { load_for_all(&box, map, at, filled); });
  }

  /// For that thread too: keeps its block alive until the others no longer signal it.
  __device__ void drain() {
    for (int i = 0; i < stages; ++i, advance()) barriers.released[stage].wait(lap ^ 1);
  }

  /// For readers, of the next slot.
  __device__ bool is_filled() const { return barriers.filled[stage].has_ended(lap); }
  __device__ void wait() const { barriers.filled[stage].wait(lap); }

  /// For readers: waits for the next slot, and returns its stage.
  __device__ int next() {
    const int current = stage;
    wait();
    advance();
    return current;
  }

  /// For readers: passes over slots that others read. They must have waited for them before this thread calls `next`.
  __device__ void skip(int count) {
    lap ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }

  /// By all threads of each reading warp.
  __device__ void release(int used) const {
    if (threadIdx.x % 32 >= cluster) return;
    cluster == 1 ? barriers.released[used].arrive() : barriers.released[used].arrive_in(threadIdx.x % 32);
  }
};

__device__ inline void meet_cluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

/// By all threads of a cluster, after the barriers are prepared.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  meet_cluster();
}

/// Into the L2 cache.
__device__ inline void prefetch(const void* from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

/// So that the first load through it need not wait for the description.
__device__ inline void prefetch(const CUtensorMap& map) { asm volatile("prefetch.tensormap [%0];" ::"l"(&map)); }

/// Makes what this thread wrote to shared memory visible to TMA.
__device__ inline void publish_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void store_box(const void* box, const CUtensorMap& map, Corner at) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%1, {%2, %3, %4}], [%0];\ncp.async.bulk.commit_group;"
      :
      : "r"(address(box)), "l"(&map), "r"(at.column), "r"(at.row), "r"(at.matrix)
      : "memory");
}

/// Until this thread's stores, but for the `Latest` few, have read their boxes.
template <int Latest = 0>
__device__ void wait_for_stores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(Latest) : "memory");
}

}  // namespace tessera::kernel::hopper
