// Hopper's instructions, under names: the copy engine (TMA), the barriers that it signals, and `wgmma`.
//
// Every operand is a "box" of bfloat16 rows of 64 values, along which the product sums. The copy engine stores them
// with the 128-byte swizzle, at a multiple of 1,024 bytes.
#pragma once

#include <cuda.h>

#include <tessera/core/cuda/check.cuh>
#include <tessera/core/kernel/pack.h>

namespace tessera::kernel::hopper {

constexpr int box_width = 64;
constexpr int group_threads = 128;  ///< Of a warpgroup.

template <int Rows>
struct alignas(1024) Box {
  bfloat16 values[Rows][box_width];
};

/// Describes a contiguous matrix to the copy engine. Outside it, loads give zeros and stores do nothing.
CUtensorMap tensor_map(const bfloat16* matrix, int64_t rows, int64_t columns, int box_rows);

int multiprocessors(Device device);

/// A kernel that runs in clusters of blocks, each with a multiprocessor's shared memory to itself.
class ClusterLaunch {
 public:
  ClusterLaunch(Device device, const void* kernel, int cluster, int threads, size_t shared_bytes);

  /// How many clusters the card runs at once.
  int resident_clusters() const;

  template <class... Arguments>
  void run(dim3 blocks, const Arguments&... arguments) const {
    const void* pointers[] = {&arguments...};
    run_packed(blocks, const_cast<void**>(pointers));
  }

 private:
  cudaLaunchConfig_t configure(dim3 blocks, cudaLaunchAttribute& attribute) const;
  void run_packed(dim3 blocks, void** arguments) const;

  cudaStream_t stream_;
  const void* kernel_;
  int cluster_;
  int threads_;
  size_t shared_bytes_;
};

#ifdef __CUDACC__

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

__device__ inline void load_box(void* box, const CUtensorMap& map, int row, int column, Barrier& filled) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, %3}], [%4];" ::"r"(
          address(box)),
      "l"(&map), "r"(column), "r"(row), "r"(address(&filled))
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
  __device__ Barrier& fetch(const CUtensorMap& map, int row, int column, uint32_t extra_bytes = 0) {
    Barrier& filled = barriers.filled[stage];
    barriers.released[stage].wait(lap ^ 1);
    filled.arrive_expecting(sizeof(Box<Rows>) + extra_bytes);
    const int slice = blockIdx.x % Cluster * slice_rows;
    if (Cluster == 1) {
      load_box(&boxes[stage], map, row, column, filled);
    } else {
      asm volatile(
          "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
          "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(address(boxes[stage].values[slice])),
          "l"(&map), "r"(column), "r"(row + slice), "r"(address(&filled)), "h"(uint16_t{(1 << Cluster) - 1})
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

/// Makes what this thread wrote to shared memory visible to the copy engine.
__device__ inline void publish_writes() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void store_box(const void* box, const CUtensorMap& map, int row, int column) {
  asm volatile(
      "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%1, {%2, %3}], [%0];\ncp.async.bulk.commit_group;" ::"r"(
          address(box)),
      "l"(&map), "r"(column), "r"(row)
      : "memory");
}

/// Until this thread's stores have read their boxes.
__device__ inline void wait_for_stores() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

/// The block's numbered barriers. Number 0 is `__syncthreads`.
__device__ inline void meet(int number, int threads) {
  asm volatile("bar.sync %0, %1;" ::"r"(number), "r"(threads) : "memory");
}
__device__ inline void pass(int number, int threads) {
  asm volatile("bar.arrive %0, %1;" ::"r"(number), "r"(threads) : "memory");
}

/// Moves registers between the warpgroups of a block.
template <int Count>
__device__ void shrink_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(Count));
}
template <int Count>
__device__ void grow_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(Count));
}

/// This thread's warpgroup, as a value that the compiler knows to be the same in a warp.
__device__ inline int warpgroup() { return __shfl_sync(~0U, threadIdx.x / group_threads, 0); }

#define TESSERA_EIGHT(at)                                                                     \
  "+f"(values[at][0].x), "+f"(values[at][0].y), "+f"(values[at][1].x), "+f"(values[at][1].y), \
      "+f"(values[(at) + 1][0].x), "+f"(values[(at) + 1][0].y), "+f"(values[(at) + 1][1].x),  \
      "+f"(values[(at) + 1][1].y)
#define TESSERA_ACCUMULATORS                                                                                   \
  TESSERA_EIGHT(0), TESSERA_EIGHT(2), TESSERA_EIGHT(4), TESSERA_EIGHT(6), TESSERA_EIGHT(8), TESSERA_EIGHT(10), \
      TESSERA_EIGHT(12), TESSERA_EIGHT(14)
#define TESSERA_WGMMA                                                                                          \
  "{ .reg .pred add; setp.ne.u32 add, %64, 0; wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "          \
  "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, " \
  "%23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, "  \
  "%44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63}, "

/// A warpgroup's 64 × 128 sums. `values[j][h]` lie in row `row(h)` and the two columns from `column(j)`.
struct Product {
  /// 64 values of each of 64 rows, in registers, as `steps` fragments.
  static constexpr int steps = box_width / 16;
  using Fragments = Pack<uint32_t, 4>[steps];

  float2 values[16][2];

  __device__ static int row(int half) {
    return threadIdx.x % group_threads / 32 * 16 + threadIdx.x % 32 / 4 + 8 * half;
  }
  __device__ static int column(int block) { return 8 * block + threadIdx.x % 4 * 2; }

  __device__ void each(const auto& visit) {
#pragma unroll
    for (int block = 0; block < 16; ++block) visit(block, 0, values[block][0]), visit(block, 1, values[block][1]);
  }

  /// Starts to add, or to write, a · bᵀ. Each call makes one batch of work.
  __device__ void start(const Box<64>& a, const Box<128>& b, bool add) {
    batch([&](int step) {
      asm volatile(TESSERA_WGMMA "%65, %66, add, 1, 1, 0, 0; }"
                   : TESSERA_ACCUMULATORS
                   : "r"(int{add || step > 0}), "l"(describe(&a, step)), "l"(describe(&b, step)));
    });
  }

  __device__ void start(const Fragments& a, const Box<128>& b, bool add) {
    batch([&](int step) {
      asm volatile(TESSERA_WGMMA "{%65, %66, %67, %68}, %69, add, 1, 1, 0; }"
                   : TESSERA_ACCUMULATORS
                   : "r"(int{add || step > 0}), "r"(a[step][0]), "r"(a[step][1]), "r"(a[step][2]), "r"(a[step][3]),
                     "l"(describe(&b, step)));
    });
  }

  /// Until every batch but the latest has read its operands.
  __device__ static void finish_earlier() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

  /// Until `values` may be used.
  __device__ void finish() { asm volatile("wgmma.wait_group.sync.aligned 0;" : TESSERA_ACCUMULATORS : : "memory"); }

 private:
  __device__ static void batch(const auto& issue) {
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int step = 0; step < steps; ++step) issue(step);
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  }

  /// The address of a step's 16 columns, the 1,024 bytes between groups of 8 rows, and the swizzle.
  __device__ static uint64_t describe(const void* box, int step) {
    constexpr uint64_t layout = uint64_t{1} << 62 | uint64_t{1024 >> 4} << 32 | uint64_t{1} << 16;
    return layout | ((address(box) & 0x3ffff) >> 4) + 2 * step;
  }
};

#undef TESSERA_WGMMA
#undef TESSERA_ACCUMULATORS
#undef TESSERA_EIGHT

#endif

}  // namespace tessera::kernel::hopper
