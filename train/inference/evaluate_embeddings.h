// Saved embeddings, used as they are, with no model.
#pragma once

#include <tessera/train/inference/embedding_files.h>
#include <tessera/train/logging/metrics.h>

namespace tessera {

/// Whether a command's `RUN` is a file of embeddings.
inline bool names_embeddings(const std::filesystem::path& path) { return path.extension() == ".npy"; }

/// Queries and their gallery. Throws `InputError` if their widths or their records disagree.
std::pair<EmbeddedFiles, EmbeddedFiles> read_comparable(const std::filesystem::path& queries,
                                                        const std::filesystem::path& gallery);

/// The device that `overrides` choose, which may have no other key.
Device device_for_embeddings(std::span<const std::string> overrides);

/// Measures retrieval. If `gallery` is empty, the queries search each other. The `overrides` are of the keys `device`,
/// `eval.metrics`, `class_from`, `camera` and `ignore_labels`. Every rank of `Group::world()` calls it.
Metrics evaluate_embeddings(const std::filesystem::path& queries, const std::filesystem::path& gallery,
                            std::span<const std::string> overrides = {});

}  // namespace tessera
