// GEMMs by a warpgroup (`wgmma`), which run while its threads go on.
#pragma once

#include <tessera/ops/hopper/fragments.cuh>

// An instruction names every register, so each width has its own text. The numbers are those of the later operands.
#define TESSERA_NAMES_16 "%0, %1, %2, %3, %4, %5, %6, %7"
#define TESSERA_NAMES_32 TESSERA_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define TESSERA_NAMES_64 \
  TESSERA_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define TESSERA_NAMES_128                                                            \
  TESSERA_NAMES_64                                                                   \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47" \
  ", %48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define TESSERA_NAMES_192                                                            \
  TESSERA_NAMES_128                                                                  \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79" \
  ", %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define TESSERA_BLOCK(at) "+f"(values[at][0].x), "+f"(values[at][0].y), "+f"(values[at][1].x), "+f"(values[at][1].y)
#define TESSERA_BLOCKS(at) TESSERA_BLOCK(at), TESSERA_BLOCK(at + 1), TESSERA_BLOCK(at + 2), TESSERA_BLOCK(at + 3)
#define TESSERA_VALUES_16 TESSERA_BLOCK(0), TESSERA_BLOCK(1)
#define TESSERA_VALUES_32 TESSERA_BLOCKS(0)
#define TESSERA_VALUES_64 TESSERA_VALUES_32, TESSERA_BLOCKS(4)
#define TESSERA_VALUES_128 TESSERA_VALUES_64, TESSERA_BLOCKS(8), TESSERA_BLOCKS(12)
#define TESSERA_VALUES_192 TESSERA_VALUES_128, TESSERA_BLOCKS(16), TESSERA_BLOCKS(20)
#define TESSERA_WGMMA(columns, add_number, operands, ...)                                                         \
  if constexpr (Columns == columns)                                                                               \
  asm volatile("{ .reg .pred add; setp.ne.u32 add, " add_number ", 0; wgmma.mma_async.sync.aligned.m64n" #columns \
               "k16.f32.bf16.bf16 {" TESSERA_NAMES_##columns "}, " operands "; }"                                 \
               : TESSERA_VALUES_##columns                                                                         \
               : "r"(int{add}), __VA_ARGS__)

namespace tessera::kernel::hopper {

/// As the second operand of more than 64 columns, the box is followed by another.
struct Transposed {
  const Box<64>& box;
};

/// For an operand that lies in boxes of 8 rows: how many of them away its next rows are, and its next 64 columns.
struct OctetGaps {
  int down;
  int across;
};

/// An operand as an instruction names it: its address and its gaps in units of 16 bytes, and the swizzle.
template <int IsTransposed>
class Operand {
 public:
  __device__ explicit Operand(const void* box, OctetGaps gaps = {1, 8})
      : low_((IsTransposed ? gaps.across * octet : 1) << 16 | (address(box) & 0x3ffff) / unit),
        high_(1U << 30 | gaps.down * octet) {}

  __device__ Operand after(uint32_t bytes) const {
    Operand moved = *this;
    moved.low_ += bytes / unit;
    return moved;
  }
  /// That step's part of a box.
  __device__ Operand part(int step) const {
    return after(step * step_width * (IsTransposed ? box_width : 1) * sizeof(bfloat16));
  }
  __device__ uint64_t bits() const { return uint64_t{high_} << 32 | low_; }

 private:
  static constexpr uint32_t unit = 16;
  static constexpr uint32_t octet = sizeof(Box<8>) / unit;
  uint32_t low_;
  uint32_t high_;
};

__device__ inline void open_batch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void close_batch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/// A warpgroup's 64 rows of sums, which lie in its registers as fragments do.
template <int Columns>
struct Product {
  static_assert(Columns == 16 || Columns == 32 || Columns == 64 || Columns == 128 || Columns == 192);
  float2 values[Columns / 8][2];

  /// Calls `visit(block, half, pair)`.
  __device__ void each(const auto& visit) {
#pragma unroll
    for (int block = 0; block < Columns / 8; ++block)
      visit(block, 0, values[block][0]), visit(block, 1, values[block][1]);
  }

  __device__ Fragments<Columns> rounded() {
    Fragments<Columns> fragments;
    each([&](int block, int half, float2 pair) { fragments.set(block, half, pair); });
    return fragments;
  }

  /// The 64 columns of one box.
  __device__ Fragments<> rounded(int box) const {
    Fragments<> fragments;
#pragma unroll
    for (int block = 0; block < box_width / 8; ++block) {
      fragments.set(block, 0, values[box * box_width / 8 + block][0]);
      fragments.set(block, 1, values[box * box_width / 8 + block][1]);
    }
    return fragments;
  }

  /// Starts to add, or to write, a · bᵀ, as one batch of work. `a` is a box of 64 rows or fragments, and `b` a box with
  /// a row for each column. One of the two may be a `Transposed` box.
  __device__ void start(const auto& a, const auto& b, bool add) {
    open_batch();
#pragma unroll
    for (int step = 0; step < box_width / step_width; ++step) start_step(part(a, step), b, step, add || step > 0);
    close_batch();
  }

  /// One instruction of that, in a batch of the caller's. `a` is that step's part.
  __device__ void start_step(const auto& a, const auto& b, int step, bool add) { multiply(a, part(b, step), add); }

  /// Starts to add aᵀ · b over 16 rows, as a batch of one instruction. Those of `a` are adjacent.
  __device__ void start_over_rows(const Box<8>* a, const Box<8>* b, OctetGaps of_b) {
    static_assert(Columns == 192);
    constexpr bool add = true;
    open_batch();
    TESSERA_WGMMA(192, "%96", "%97, %98, add, 1, 1, 1, 1", "l"(Operand<1>(a).bits()), "l"(Operand<1>(b, of_b).bits()));
    close_batch();
  }

  /// Until every batch but the latest has read its operands.
  __device__ static void finish_earlier() { asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory"); }

  /// Until `values` may be used.
  __device__ void finish() {
    asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
    each([](int, int, float2& pair) { asm volatile("" : "+f"(pair.x), "+f"(pair.y)::"memory"); });
  }

 private:
  template <int Rows>
  __device__ static Operand<0> part(const Box<Rows>& box, int step) {
    return Operand<0>(&box).part(step);
  }
  __device__ static Operand<1> part(Transposed turned, int step) { return Operand<1>(&turned.box).part(step); }
  template <int IsTransposed>
  __device__ static Operand<IsTransposed> part(Operand<IsTransposed> box, int step) {
    return box.part(step);
  }
  __device__ static const auto& part(const Fragments<>& fragments, int step) { return fragments.steps[step]; }

  template <int IsTransposed>
  __device__ void multiply(Operand<IsTransposed> a, Operand<0> b, bool add) {
#define TESSERA_INPUTS "l"(a.bits()), "l"(b.bits()), "n"(IsTransposed)
    TESSERA_WGMMA(32, "%16", "%17, %18, add, 1, 1, %19, 0", TESSERA_INPUTS);
    TESSERA_WGMMA(64, "%32", "%33, %34, add, 1, 1, %35, 0", TESSERA_INPUTS);
    TESSERA_WGMMA(128, "%64", "%65, %66, add, 1, 1, %67, 0", TESSERA_INPUTS);
#undef TESSERA_INPUTS
  }

  template <int IsTransposed>
  __device__ void multiply(const Pack<tiles::Pair, 4>& a, Operand<IsTransposed> b, bool add) {
#define TESSERA_INPUTS "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b.bits()), "n"(IsTransposed)
    TESSERA_WGMMA(16, "%8", "{%9, %10, %11, %12}, %13, add, 1, 1, %14", TESSERA_INPUTS);
    TESSERA_WGMMA(32, "%16", "{%17, %18, %19, %20}, %21, add, 1, 1, %22", TESSERA_INPUTS);
    TESSERA_WGMMA(64, "%32", "{%33, %34, %35, %36}, %37, add, 1, 1, %38", TESSERA_INPUTS);
    TESSERA_WGMMA(128, "%64", "{%65, %66, %67, %68}, %69, add, 1, 1, %70", TESSERA_INPUTS);
#undef TESSERA_INPUTS
  }
};

}  // namespace tessera::kernel::hopper

#undef TESSERA_WGMMA
#undef TESSERA_VALUES_192
#undef TESSERA_VALUES_128
#undef TESSERA_VALUES_64
#undef TESSERA_VALUES_32
#undef TESSERA_VALUES_16
#undef TESSERA_BLOCKS
#undef TESSERA_BLOCK
#undef TESSERA_NAMES_192
#undef TESSERA_NAMES_128
#undef TESSERA_NAMES_64
#undef TESSERA_NAMES_32
#undef TESSERA_NAMES_16
