// Where a workload has a twin in torch_baselines.py, their cases have the same names.
#pragma once

#include <string>
#include <vector>

namespace tessera::bench {

/// Words such as "classes=5000000" or "head.type=fc".
using Changes = std::vector<std::string>;

/// One case of `head` or of `step`: the usual one, but for the `changes`.
void measure_head(const std::string& name, const Changes& changes);
void measure_step(const std::string& name, const Changes& changes);

/// Where the time of a config's step goes, on the ranks that were launched.
void break_down(const std::string& config_path, const Changes& changes);

/// What the card can do at best: a copy, and a large matrix product.
void ceilings();
/// The ArcFace head alone: the loss, both gradients and the SGD update.
void head();
/// A whole training step of iResNet-50, from 10,000 classes to 14 million; and once without `deterministic`.
void step();
/// The discounted cumulative sum in float32, beside a copy of the same bytes: on the GPU, and on the CPU.
void scan();
void cpu_scan();
/// Geometric attention and its activation, forward and backward, with and without an early stop of the scan.
void attention();
/// A training step of the Neural Data Router, at the size of its table lookup.
void router();
/// The Encoding layer in bfloat16, forward and backward.
void encoding();
/// The general operators in each floating type, forward and backward: on the GPU if there is one.
void operators();
/// The best classes of 2 million, and retrieval within 500,000 embeddings; on the CPU, smaller cases of both kinds.
void search();
void cpu_search();
/// A training step of the Fashion-MNIST recipe, on the CPU.
void cpu();
/// Opening a list, RecordIO and tar shards of millions of samples, for which it writes 11 GB to the temporary folder.
void open_sets();
/// The collectives, over the ranks that were launched.
void collectives();

}  // namespace tessera::bench
