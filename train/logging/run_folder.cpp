#include <tessera/train/logging/configs.h>
#include <tessera/train/logging/run_folder.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

/// A copy of a run may have lost its hidden file, and a run that failed at once has no config yet.
bool holds_a_run(const RunPaths& paths) { return fs::exists(paths.lock()) || has_dumped_config(paths.folder); }

}  // namespace

RunFolder::RunFolder(const config::Path& output) : paths_{output.path} {
  std::error_code error;
  fs::create_directories(paths_.folder, error);
  output.place.require(!error, "cannot create the folder '{}': {}", paths_.folder, error.message());
  if (!holds_a_run(paths_)) {
    for (const fs::path& path : {paths_.config(), paths_.log(), paths_.metrics(), paths_.report(), paths_.checkpoints(),
                                 paths_.interrupted()}) {
      output.place.require(!fs::exists(path), "a run would overwrite '{}', which no run wrote. Choose another folder.",
                           path);
    }
  }
  try {
    lock_.emplace(paths_.lock(), File::Mode::append);
  } catch (const Error& cause) {
    output.place.fail("{}", cause.what());
  }
  output.place.require(lock_->try_lock(), "another run is writing to '{}'. Stop it, or choose another folder.",
                       paths_.folder);
}

}  // namespace tessera
