#pragma once

#include <tessera/core/kernel/pack.h>
#include <tessera/core/philox.h>

namespace tessera::kernel {

/// All the classes, cut into nearly equal blocks. The cut and the draws know nothing of shards.
struct Blocks {
  int64_t classes;
  int64_t count;
  uint64_t seed;
  const int64_t* step;

  TESSERA_HOST_DEVICE int64_t begin(int64_t block) const { return block * classes / count; }
  TESSERA_HOST_DEVICE int64_t block_of(int64_t class_number) const {
    return ((class_number + 1) * count - 1) / classes;
  }

  TESSERA_HOST_DEVICE int64_t draw(int64_t block) const {
    constexpr uint32_t use = purpose("class sample");
    const RandomBlock random = philox({seed, use, static_cast<uint32_t>(*step)}, block);
    const uint64_t word = uint64_t{random.words[0]} << 32 | random.words[1];
    return begin(block) + static_cast<int64_t>(word % static_cast<uint64_t>(begin(block + 1) - begin(block)));
  }
};

struct ShardSample {
  Blocks blocks;
  int64_t first_block;
  int64_t first_class;
  int64_t rows;
  int64_t* of_labels;
  int64_t* of_blocks;

  TESSERA_HOST_DEVICE int64_t row_of(int64_t class_number) const {
    return first_class <= class_number && class_number < first_class + rows ? class_number - first_class : -1;
  }
};

struct DrawBlocks {
  ShardSample sample;

  TESSERA_HOST_DEVICE void operator()(int64_t index) const {
    sample.of_blocks[index] = sample.row_of(sample.blocks.draw(sample.first_block + index));
  }
};

/// A class's first sample takes it in, and out of its block's slot if it was drawn too.
struct PlaceLabels {
  ShardSample sample;
  const int64_t* labels;

  TESSERA_HOST_DEVICE void operator()(const auto& team, int64_t index) const {
    const int64_t label = labels[index];
    const int earlier = team.template sum<int>(index, [&](int64_t i) { return labels[i] == label ? 1 : 0; });
    if (!team.leads()) return;
    sample.of_labels[index] = earlier == 0 ? sample.row_of(label) : -1;
    if (sample.of_labels[index] < 0) return;
    const int64_t block = sample.blocks.block_of(label);
    if (sample.blocks.draw(block) == label) sample.of_blocks[block - sample.first_block] = -1;
  }
};

}  // namespace tessera::kernel
