// FlashAttention (Dao, 2023). A block owns 64 tokens of one head, and streams the head's other tokens past them.
//
// The backward pass is two kernels, one that owns queries and one that owns keys. Both compute the weights again, but
// no sum crosses a block, so there are no atomics and the bits repeat.
//
// The kernels take an `Engine`, which brings the tiles of two matrices to shared memory and multiplies with them. Its
// products may run on until `finish` is called with their sums.
#pragma once

#include <numbers>

#include <tessera/ops/transformer/flash_kernels.h>
#include <tessera/ops/warp_rows.cuh>

namespace tessera::kernel::flash {

using namespace tiles;

constexpr int tile_tokens = flash_tile;
constexpr int threads = tile_tokens / warp_rows * 32;
constexpr float log2e = std::numbers::log2e_v<float>;

enum Part { queries, keys, values };

/// This block's head, and this warp's tokens in it.
struct Place {
  const FlashAttention& pass;
  unsigned tiles = (pass.tokens + tile_tokens - 1) / tile_tokens;
  unsigned matrix = blockIdx.x / tiles;
  int first = blockIdx.x % tiles * tile_tokens + threadIdx.x / 32 * warp_rows;

  /// Of a tensor [B, N, parts, heads, D].
  template <class T>
  __device__ RowsIn<T> rows(T* tensor, int part, int parts) const {
    const int64_t stride = int64_t{parts} * pass.heads * pass.head_size;
    const int64_t sample = matrix / pass.heads;
    return {tensor + sample * pass.tokens * stride + (part * pass.heads + matrix % pass.heads) * pass.head_size, stride,
            pass.tokens, pass.head_size};
  }
  __device__ RowsIn<const bfloat16> input(Part part) const { return rows(pass.qkv, part, 3); }
  __device__ RowsIn<bfloat16> gradient(Part part) const { return rows(pass.dqkv, part, 3); }
  __device__ RowsIn<const bfloat16> doutput() const { return rows(pass.doutput, 0, 1); }

  __device__ int token(int half) const { return first + own_row() + 8 * half; }
  /// In a tensor [B, heads, N].
  __device__ int64_t index(int token) const { return int64_t{matrix} * pass.tokens + token; }
  __device__ float2* terms() const {
    return reinterpret_cast<float2*>(pass.query_terms) + int64_t{matrix} * tiles * tile_tokens;
  }
};

/// What an engine streams: two matrices of a head, and perhaps the terms of its queries.
enum class Streamed { keys_and_values, queries_and_doutput };

/// Calls `visit(width, row, present)` for `width` rows of a tile at a time. That is `Width`, but 16 in a last tile that
/// is not full, of which only the first `present` exist.
template <int Width>
__device__ void each_slice(int rows_left, const auto& visit) {
  if (rows_left >= tile_tokens) {
#pragma unroll
    for (int row = 0; row < tile_tokens; row += Width) visit(std::integral_constant<int, Width>{}, row, Width);
  } else {
#pragma unroll 1
    for (int row = 0; row < rows_left; row += 16) visit(std::integral_constant<int, 16>{}, row, rows_left - row);
  }
}

/// Sets the scores of the keys that are not `present` to minus infinity.
template <int Width>
__device__ void hide_absent(WarpSums<Width>& scores, int present) {
  if (present >= Width) return;
  scores.each([&](int block, int, float2& pair) {
    if (8 * block + own_column() >= present) pair.x = -infinity<float>;
    if (8 * block + own_column() + 1 >= present) pair.y = -infinity<float>;
  });
}

template <class Engine>
__global__ void __launch_bounds__(threads, Engine::forward_blocks)
    attend(const __grid_constant__ FlashAttention pass, const __grid_constant__ typename Engine::Sources sources) {
  constexpr int D = Engine::head_size;
  const Place place{pass};
  const Engine engine(place, sources, Streamed::keys_and_values);
  const auto q = WarpRows<D>::load(place.input(queries), place.first);
  const float scale = pass.scale * log2e;
  float tops[] = {-infinity<float>, -infinity<float>};  // in powers of two
  float totals[] = {0, 0};
  WarpSums<D> output;
  engine.template each<64>([&]<int Width>(std::integral_constant<int, Width>, const auto& stage, int row, int present) {
    WarpSums<Width> scores = Engine::template dots<Width>(q, stage.first, row);
    Engine::finish(scores);
    hide_absent(scores, present);
    float best[] = {-infinity<float>, -infinity<float>};
    scores.each([&](int, int half, float2 pair) { best[half] = fmaxf(best[half], fmaxf(pair.x, pair.y)); });
    float kept[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float top = fmaxf(tops[half], scale * over_row(best[half], [](float a, float b) { return fmaxf(a, b); }));
      kept[half] = power_of_two(tops[half] - top);
      tops[half] = top;
      totals[half] *= kept[half];
    }
    scores.each([&](int, int half, float2& pair) {
      pair = {power_of_two(fmaf(pair.x, scale, -tops[half])), power_of_two(fmaf(pair.y, scale, -tops[half]))};
      totals[half] += pair.x + pair.y;
    });
    output.each([&](int, int half, float2& pair) { pair = {pair.x * kept[half], pair.y * kept[half]}; });
    Engine::mix(output, scores.rounded(), stage.second, row);
    Engine::finish(output);
  });
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    totals[half] = over_row(totals[half], Add{});
    if (place.token(half) < pass.tokens && own_column() == 0)
      pass.logsumexp[place.index(place.token(half))] = (tops[half] + log2f(totals[half])) / log2e;
  }
  output.rounded(1 / totals[0], 1 / totals[1]).save(place.rows(pass.output, 0, 1), place.first);
}

/// Also leaves two terms of each query: its logsumexp in powers of two, and the mean gradient of its weights.
template <class Engine>
__global__ void __launch_bounds__(threads, Engine::query_blocks)
    attend_back_to_queries(const __grid_constant__ FlashAttention pass,
                           const __grid_constant__ typename Engine::Sources sources) {
  constexpr int D = Engine::head_size;
  const Place place{pass};
  const Engine engine(place, sources, Streamed::keys_and_values);
  const auto q = WarpRows<D>::load(place.input(queries), place.first);
  const auto dy = WarpRows<D>::load(place.doutput(), place.first);
  const auto y = WarpRows<D>::load(place.rows<const bfloat16>(pass.output, 0, 1), place.first);
  float2 terms[2];
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const int64_t at = place.index(min(place.token(half), pass.tokens - 1));
    terms[half] = {pass.logsumexp[at] * log2e, dy.dot(y, half)};
    if (own_column() == 0) place.terms()[place.token(half)] = place.token(half) < pass.tokens ? terms[half] : float2{};
  }
  const float scale = pass.scale * log2e;
  WarpSums<D> dq;
  engine.template each<Engine::query_width>(
      [&]<int Width>(std::integral_constant<int, Width>, const auto& stage, int row, int present) {
        WarpSums<Width> scores = Engine::template dots<Width>(q, stage.first, row);
        WarpSums<Width> dweights = Engine::template dots<Width>(dy, stage.second, row);
        Engine::finish(scores, dweights);
        hide_absent(scores, present);
        scores.each([&](int block, int half, float2& pair) {
          const float2 dweight = dweights.values[block][half];
          pair = {power_of_two(fmaf(pair.x, scale, -terms[half].x)) * (dweight.x - terms[half].y),
                  power_of_two(fmaf(pair.y, scale, -terms[half].x)) * (dweight.y - terms[half].y)};
        });
        Engine::mix(dq, scores.rounded(), stage.first, row);
        Engine::finish(dq);
      });
  dq.rounded(pass.scale, pass.scale).save(place.gradient(queries), place.first);
}

/// Here the scores are transposed. A query past the end is all zeros, and so adds nothing.
template <class Engine>
__global__ void __launch_bounds__(threads, Engine::key_blocks)
    attend_back_to_keys(const __grid_constant__ FlashAttention pass,
                        const __grid_constant__ typename Engine::Sources sources) {
  constexpr int D = Engine::head_size;
  const Place place{pass};
  const Engine engine(place, sources, Streamed::queries_and_doutput);
  const auto k = WarpRows<D>::load(place.input(keys), place.first);
  const auto v = WarpRows<D>::load(place.input(values), place.first);
  const float scale = pass.scale * log2e;
  WarpSums<D> dk;
  WarpSums<D> dv;
  engine.template each<Engine::key_width>(
      [&]<int Width>(std::integral_constant<int, Width>, const auto& stage, int row, int) {
        WarpSums<Width> weights = Engine::template dots<Width>(k, stage.first, row);
        WarpSums<Width> dscores = Engine::template dots<Width>(v, stage.second, row);
        Engine::finish(weights, dscores);
        weights.each([&](int block, int half, float2& pair) {
          const float4 terms = *reinterpret_cast<const float4*>(stage.terms + row + 8 * block + own_column());
          float2& dscore = dscores.values[block][half];
          pair = {power_of_two(fmaf(pair.x, scale, -terms.x)), power_of_two(fmaf(pair.y, scale, -terms.z))};
          dscore = {pair.x * (dscore.x - terms.y), pair.y * (dscore.y - terms.w)};
        });
        const auto rounded_weights = weights.rounded();
        const auto rounded_dscores = dscores.rounded();
        Engine::mix(dv, rounded_weights, stage.second, row);
        Engine::mix(dk, rounded_dscores, stage.first, row);
        Engine::finish(dv, dk);
      });
  dk.rounded(pass.scale, pass.scale).save(place.gradient(keys), place.first);
  dv.rounded().save(place.gradient(values), place.first);
}

template <class Engine>
void launch(Device device, const FlashAttention& pass, const typename Engine::Sources& sources) {
  const auto run = [&](auto* kernel) {
    const dim3 blocks = pass.samples * pass.heads * divide_up(pass.tokens, tile_tokens);
    launch_with_memory(device, kernel, blocks, threads, Engine::shared_bytes, pass, sources);
  };
  if (pass.doutput == nullptr) return run(attend<Engine>);
  run(attend_back_to_queries<Engine>);
  run(attend_back_to_keys<Engine>);
}

}  // namespace tessera::kernel::flash
