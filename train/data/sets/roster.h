// A folder that loses a file becomes another set, with another order and other splits. The roster remembers what it
// had, so that a run can go on with a gap in the file's place.
#pragma once

#include <filesystem>

#include <tessera/train/data/options.h>

namespace tessera {

/// Notes the classes of `set`, and each sample's label and path below its `source`.
void write_roster(const Dataset& set, const std::filesystem::path& path);

/// `set` as the roster at `path` has it, if it has since lost samples and is otherwise the same; else `set` itself. The
/// lost ones are skipped, as unreadable ones are. Throws `InputError`, from `place`, unless `data` allows for that.
DatasetPointer with_lost_samples(DatasetPointer set, const std::filesystem::path& path, const DataOptions& data,
                                 const config::Place& place);

}  // namespace tessera
