// A kept file is a seal and then the result. It is written aside and renamed, and believed only if its seal fits, so
// the lock only spares work: where a file system has none, every process scans, and all is still right.
#include <optional>
#include <random>
#include <thread>

#include <sys/stat.h>
#include <zlib.h>

#include <tessera/core/cache_folder.h>
#include <tessera/core/log.h>
#include <tessera/train/data/sets/scan_cache.h>
#include <tessera/train/files/bytes.h>
#include <tessera/train/files/file.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

std::string seal_of(uint64_t version, std::string_view result) {
  return text("tessera scan {:016x} {:08x}\n", version, crc32_z(0, to_bytes(result).data(), result.size()));
}

struct KeptFile {
  fs::path path;
  bool may_write;

  std::optional<std::string> read(uint64_t version) const {
    try {
      const File file(path, File::Mode::read);
      std::string seal = seal_of(version, "");
      const std::string start = seal.substr(0, seal.rfind(' '));
      if (file.read(seal) < seal.size() || !seal.starts_with(start)) return std::nullopt;
      std::string result(fs::file_size(path) - seal.size(), '\0');
      result.resize(file.read(result));
      if (seal == seal_of(version, result)) return result;
      return std::nullopt;
    } catch (const std::runtime_error&) {
      return std::nullopt;
    }
  }

  /// Returns what went wrong, or nothing.
  std::string write(uint64_t version, std::string_view result) const {
    const fs::path partial = text("{}.{:08x}.partial", path, std::random_device()());
    try {
      fs::create_directories(path.parent_path());
      const File file(partial, File::Mode::replace);
      file.write(seal_of(version, result));
      file.write(result);
      file.sync();
      fs::rename(partial, path);
      return "";
    } catch (const std::runtime_error& error) {
      std::error_code ignored;
      fs::remove(partial, ignored);
      return error.what();
    }
  }

  /// Null if nothing can be written there. It is opened for writing, since NFS locks no other file.
  std::unique_ptr<File> open_lock() const {
    try {
      fs::create_directories(path.parent_path());
      return std::make_unique<File>(path.string() + ".lock", File::Mode::append);
    } catch (const std::runtime_error&) {
      return nullptr;
    }
  }
};

std::vector<KeptFile> kept_files(const ScanKey& key, const fs::path& run_folder) {
  const fs::path folder = fs::canonical("." / key.folder);
  const std::string name = text("{:016x}-{}", Fingerprint().add(folder.string()).value(), key.name);
  std::vector<KeptFile> files{{folder / ".tessera" / key.name, !run_folder.empty()}};
  if (const fs::path cache = cache_folder(); !cache.empty()) files.push_back({cache / "sets" / name, true});
  if (!run_folder.empty()) files.push_back({run_folder / name, true});
  return files;
}

/// The lock, if it is free. Otherwise null, once its holder has let go: should that one have failed, those who waited
/// meet the fault side by side, and not one after another.
std::unique_ptr<File> lock_or_wait(const std::vector<KeptFile>& files) {
  for (const KeptFile& file : files) {
    std::unique_ptr<File> lock = file.may_write ? file.open_lock() : nullptr;
    if (!lock) continue;
    if (lock->try_lock()) return lock;
    for (int turn = 1; !lock->try_lock(); ++turn) {
      if (turn == 20) log_info("Waiting for another process, which is making {}", file.path);
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    break;
  }
  return nullptr;
}

std::optional<std::string> find_kept(const std::vector<KeptFile>& files, uint64_t version) {
  for (const KeptFile& file : files) {
    if (std::optional<std::string> result = file.read(version)) return result;
  }
  return std::nullopt;
}

void keep(const std::vector<KeptFile>& files, const ScanKey& key, std::string_view result) {
  std::string obstacle = "there is no cache folder";
  for (const KeptFile& file : files) {
    if (!file.may_write) continue;
    obstacle = file.write(key.version, result);
    if (obstacle.empty()) return;
  }
  log_warning("{} is not kept, so the set will be read through again: {}. Set TESSERA_CACHE_DIR to a folder with room.",
              key.name, obstacle);
}

}  // namespace

void add_file_state(Fingerprint& version, const fs::path& path, const config::Place& named_at) {
  struct stat state{};
  if (::stat(path.c_str(), &state) != 0) {
    named_at.fail("cannot open '{}': {}", path, std::generic_category().message(errno));
  }
  // A copy can be given any time of modification, but not that of its last change of status.
  for (const timespec& time : {state.st_mtim, state.st_ctim}) version.add(time.tv_sec).add(time.tv_nsec);
  version.add(state.st_size);
}

std::string scan_once(const ScanKey& key, const DatasetContext& context, const std::function<std::string()>& scan) {
  const std::vector<KeptFile> files = kept_files(key, context.run_folder);
  if (std::optional<std::string> kept = find_kept(files, key.version)) return std::move(*kept);
  const std::unique_ptr<File> lock = lock_or_wait(files);
  if (std::optional<std::string> kept = find_kept(files, key.version)) return std::move(*kept);
  std::string result = scan();
  keep(files, key, result);
  return result;
}

}  // namespace tessera
