// Which classes of two sets are the same.
#pragma once

#include <tessera/train/data/dataset.h>

namespace tessera {

/// The folders in which the names of all of a set's classes end, such as "/images". Empty if there are none.
std::string shared_subfolders(const Dataset& set);

/// For each class of `samples`, the label of its name in `training`, or `no_label`. If no name is found there, they are
/// compared without their `shared_subfolders`, so that "cat" finds "cat/images".
std::vector<int64_t> match_classes(const Dataset& training, const Dataset& samples);

}  // namespace tessera
