// How a tile learns its carry from the tiles before it, which are at work at the same time.
//
// The usual decoupled look-back combines whatever happens to be ready, so its rounding changes from run to run. Here
// the tiles are the leaves of a fixed tree with 32 children per node. Each tile posts its own stretch, and the last
// tile below a node posts that node's. A tile's carry is then made of the earlier siblings of each of its ancestors,
// which a warp reads a level at a time. No post waits for another of its own level, so there is no serial chain.
//
// A tile waits only for tiles of lower numbers. A GPU starts blocks in that order, so those are running or finished.
#pragma once

#include <tessera/ops/discounted/kernels.h>

namespace tessera::kernel {

__device__ inline int lane_index() { return static_cast<int>(threadIdx.x % 32); }

__device__ inline Stretch from_lane(const Stretch& own, int lane) {
  return {__shfl_sync(~0U, own.factor, lane), __shfl_sync(~0U, own.value, lane)};
}

/// The stretch of the lane `distance` before this one, or the empty one.
__device__ inline Stretch from_earlier_lane(const Stretch& own, int distance) {
  const Stretch earlier{__shfl_up_sync(~0U, own.factor, distance), __shfl_up_sync(~0U, own.value, distance)};
  return lane_index() >= distance ? earlier : Stretch{};
}

/// Joins the stretches of lanes 0 up to this one, for the first `Lanes` lanes.
template <int Lanes = 32>
__device__ Stretch warp_scan(Stretch own) {
#pragma unroll
  for (int distance = 1; distance < Lanes; distance *= 2) own = from_earlier_lane(own, distance).then(own);
  return own;
}

/// Where one node's stretch is posted. Each word tells by itself whether it has arrived, so nothing needs a fence.
class Post {
 public:
  __device__ void clear() {
    factor_ = blank;
    value_ = blank;
  }

  __device__ void write(const Stretch& stretch) {
    factor_ = bits_of(stretch.factor);
    value_ = bits_of(stretch.value);
  }

  /// Whether the whole of it was there.
  __device__ bool read(Stretch& stretch) const {
    const long long factor = factor_;
    const long long value = value_;
    stretch = {__longlong_as_double(factor), __longlong_as_double(value)};
    return factor != blank && value != blank;
  }

 private:
  static constexpr long long blank = -1;  // a NaN, which is posted as another NaN

  __device__ static long long bits_of(double number) {
    const long long bits = __double_as_longlong(number);
    return bits == blank ? blank - 1 : bits;
  }

  volatile long long factor_;
  volatile long long value_;
};

/// The nodes of the tree over `tiles`. They are stored a level after another, leaves first.
inline int64_t tree_size(int64_t tiles) { return tiles == 1 ? 1 : tiles + tree_size((tiles + 31) / 32); }

/// Joins the first `count` posts. What lies before a cut changes no bit of the result, and is not waited for.
__device__ inline Stretch await_siblings(const Post* posts, int count) {
  Stretch sibling;
  bool arrived = lane_index() >= count;
  unsigned missing = 0;
  unsigned cutting = 0;
  do {
    if (!arrived) arrived = posts[lane_index()].read(sibling);
    missing = __ballot_sync(~0U, !arrived);
    cutting = __ballot_sync(~0U, arrived && sibling.cuts());
  } while (missing > cutting);
  return from_lane(warp_scan(sibling), 31);
}

/// Posts the stretch of this block's tile, and returns the carry that enters it. One whole warp calls it.
__device__ inline double look_back(Post* level, const Stretch& own) {
  Stretch before;    // from the first tile below `node` up to this one
  bool last = true;  // whether this is the last tile below `node`
  for (unsigned node = blockIdx.x, nodes = gridDim.x; node > 0 || last; node /= 32) {
    if (last && lane_index() == 0) level[node].write(before.then(own));
    const int earlier = static_cast<int>(node % 32);
    if (earlier > 0 && !before.cuts()) before = await_siblings(level + node - earlier, earlier).then(before);
    last = last && earlier == 31;
    level += nodes;
    nodes = (nodes + 31) / 32;
  }
  return before.value;
}

}  // namespace tessera::kernel
