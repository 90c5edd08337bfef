// A model that is judged on what it was trained on looks better than it is.
#pragma once

#include <span>

#include <tessera/train/evaluation/options.h>

namespace tessera {

/// To ask the disk about millions of files takes minutes. So in a large set, `quick` asks only about those that have
/// the name, and the folder's name, of one in the other set.
enum class Effort { quick, thorough };

/// Stands for that part of the file itself, by whatever path or link; none if it is missing.
std::optional<uint64_t> file_key(const SampleOrigin& origin);

/// The samples of `set` that `other` has too, in rising order: the same file by any path or link, and the same part of
/// it. A copy is another file.
std::vector<int64_t> shared_samples(const Dataset& set, const Dataset& other, Effort effort);

/// Warns of each set that shares samples with `training`, or with its own gallery.
void warn_of_overlap(const Dataset& training, std::span<const EvaluationSet> sets, Effort effort);

}  // namespace tessera
