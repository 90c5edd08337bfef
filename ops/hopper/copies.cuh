// The Tensor Memory Accelerator (TMA), and the barriers that it signals.
#pragma once

#include <tessera/ops/hopper/launch.cuh>

namespace tessera::kernel::hopper {

__device__ inline uint32_t address(const void* shared) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(shared));
}

template <class Layout>
__device__ Layout& shared_memory() {
  extern __shared__ __align__(1024) unsigned char bytes[];
  return *reinterpret_cast<Layout*>(bytes);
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
  __device__ void arrive_in(int block) {
    asm volatile(
        "{ .reg .b32 twin; mapa.shared::cluster.u32 twin, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [twin]; }" ::
            "r"(address(this)),
        "r"(block)
        : "memory");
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

/// A ring of boxes that the blocks of a cluster all need. Each block fetches a slice of every box for all of them.
template <int Rows, int Stages, int Cluster>
struct Ring {
  static constexpr int slice_rows = Rows / Cluster;

  struct Barriers {
    Barrier filled[Stages];
    Barrier released[Stages];

    __device__ void prepare(int reading_warps) {
      for (int stage = 0; stage < Stages; ++stage) {
        filled[stage].expect_arrivals(1);
        released[stage].expect_arrivals(reading_warps * Cluster);
      }
    }
  };
  using Boxes = Box<Rows>[Stages];

  Boxes& boxes;
  Barriers& barriers;
  int stage = 0;
  uint32_t lap = 0;

  __device__ void advance() {
    if (++stage == Stages) stage = 0, lap ^= 1;
  }

  /// For the one thread that fills the ring. Returns the stage's barrier, on which `extra_bytes` may land as well.
  __device__ Barrier& fetch(const CUtensorMap& map, Corner at, uint32_t extra_bytes = 0) {
    Barrier& filled = barriers.filled[stage];
    barriers.released[stage].wait(lap ^ 1);
    filled.arrive_expecting(sizeof(Box<Rows>) + extra_bytes);
    const int slice = blockIdx.x % Cluster * slice_rows;
    if (Cluster == 1) {
      load_box(&boxes[stage], map, at, filled);
    } else {
      asm volatile(
          "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
          "[%0], [%1, {%2, %3, %4}], [%5], %6;"
          :
          : "r"(address(boxes[stage].values[slice])), "l"(&map), "r"(at.column), "r"(at.row + slice), "r"(at.matrix),
            "r"(address(&filled)), "h"(uint16_t{(1 << Cluster) - 1})
          : "memory");
    }
    advance();
    return filled;
  }

  /// For that thread too: keeps its block alive until the others no longer signal it.
  __device__ void drain() {
    for (int i = 0; i < Stages; ++i, advance()) barriers.released[stage].wait(lap ^ 1);
  }

  /// For readers: waits for the next box, and returns its stage.
  __device__ int next() {
    const int current = stage;
    barriers.filled[current].wait(lap);
    advance();
    return current;
  }

  /// By all threads of each reading warp.
  __device__ void release(int used) const {
    if (threadIdx.x % 32 < Cluster) barriers.released[used].arrive_in(threadIdx.x % 32);
  }
};

/// By all threads of a cluster, after the barriers are prepared.
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;\nbarrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory");
}

/// Into the L2 cache.
__device__ inline void prefetch(const void* from, uint32_t bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}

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
