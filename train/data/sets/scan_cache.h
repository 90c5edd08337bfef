// What takes a pass over all of a set's files to learn is learned once, and kept in a file.
#pragma once

#include <functional>

#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/options.h>

namespace tessera {

struct ScanKey {
  std::filesystem::path folder;  ///< Of the data.
  std::string name;              ///< Of the kept file. It tells apart the scans of one folder.
  uint64_t version = 0;          ///< Changes with all that the result depends on.
};

/// Adds to `version` what any writing to the file changes: its size and its times. Throws `InputError` if there is
/// none.
void add_file_state(Fingerprint& version, const std::filesystem::path& path, const config::Place& named_at);

/// What `scan` returns, or has returned for this key in any process. While one process scans, the others wait for it.
///
/// The result is kept in the first of these that can be written: `.tessera/` beside the data, the user's cache, and the
/// run folder. Without a run, only the cache is written. A kept file that is stale or damaged is made anew.
std::string scan_once(const ScanKey& key, const DatasetContext& context, const std::function<std::string()>& scan);

}  // namespace tessera
