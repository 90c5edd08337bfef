// Retrieval by the names that configs and logs give its figures, for embeddings from any source.
#pragma once

#include <tessera/train/data/dataset.h>
#include <tessera/train/files/place.h>
#include <tessera/train/logging/metrics.h>
#include <tessera/train/metrics/retrieval.h>

namespace tessera {

/// "recall_at_5".
std::string recall_name(int64_t k);

/// If `metric` is `recall_at_K`, `map` or `map_at_r`, makes `options` measure it, and returns true.
bool add_retrieval_metric(RetrievalOptions& options, const std::string& metric);

/// The names of what `options` measure, and the figures under those names.
std::vector<std::string> retrieval_figures(const RetrievalOptions& options);
Metrics retrieval_metrics(const Retrieval& found, const RetrievalOptions& options);

using OriginOf = std::function<SampleOrigin(int64_t sample)>;

/// The `cameras` and the `files` of `LabelledEmbeddings`, for `count` samples. They compare between sets. The second
/// asks the disk about each file, so that any path or link to it is the same.
Tensor camera_numbers(int64_t count, const OriginOf& origin_of);
Tensor file_numbers(int64_t count, const OriginOf& origin_of);

}  // namespace tessera
