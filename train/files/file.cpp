#include <cerrno>
#include <cstring>

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tessera/core/log.h>
#include <tessera/train/files/file.h>

namespace tessera {
namespace {

/// No other program would choose the name, so it is ours to overwrite.
std::filesystem::path draft_of(const std::filesystem::path& path) { return path.string() + ".tessera-draft"; }

bool is_named(int descriptor, const std::filesystem::path& path) {
  struct stat held{};
  struct stat named{};
  return ::fstat(descriptor, &held) == 0 && ::stat(path.c_str(), &named) == 0 && held.st_ino == named.st_ino;
}

}  // namespace

File::File(std::filesystem::path path, Mode mode) : path_(std::move(path)) { open(mode); }

void File::open(Mode mode) {
  const int writing =
      O_WRONLY | O_CREAT | (mode == Mode::append ? O_APPEND : 0) | (mode == Mode::replace ? O_TRUNC : 0);
  descriptor_ = ::open(path_.c_str(), (mode == Mode::read ? O_RDONLY : writing) | O_CLOEXEC, 0666);
  if (descriptor_ < 0) fail_to(mode == Mode::read ? "open" : "write");
}

File::~File() { ::close(descriptor_); }

void File::fail_to(std::string_view action) const { fail("{}: cannot {} it: {}", path_, action, std::strerror(errno)); }

size_t File::read(std::span<char> buffer) const {
  size_t filled = 0;
  while (filled < buffer.size()) {
    const ssize_t count = ::read(descriptor_, buffer.data() + filled, buffer.size() - filled);
    if (count == 0) break;
    if (count < 0 && errno != EINTR) fail_to("read");
    if (count > 0) filled += count;
  }
  return filled;
}

void File::write(std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) fail_to("write");
    if (count > 0) bytes.remove_prefix(count);
  }
}

void File::rewind() const {
  if (::lseek(descriptor_, 0, SEEK_SET) != 0) fail_to("rewind");
}

void File::sync() const {
  // Some network file systems have nothing to flush for a folder, and say so with EINVAL.
  if (::fsync(descriptor_) != 0 && errno != EINVAL) fail_to("flush");
}

bool File::try_lock() const {
  if (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0) return true;
  if (errno == EWOULDBLOCK) return false;
  // Cluster file systems are often mounted without locks, which is no reason not to train.
  log_warning("{}: cannot lock it ({}), so nothing keeps a second run out", path_, std::strerror(errno));
  return true;
}

bool File::claim(bool waits) {
  while (true) {
    if (::flock(descriptor_, waits ? LOCK_EX : LOCK_EX | LOCK_NB) != 0) {
      if (errno == EWOULDBLOCK) return false;
      if (errno != EINTR) break;  // the file system has no locks
    } else if (is_named(descriptor_, path_)) {
      break;
    }
    ::close(descriptor_);  // its last holder has renamed or removed it
    open(Mode::overwrite);
  }
  if (::ftruncate(descriptor_, 0) != 0) fail_to("write");
  return true;
}

std::string read_whole_file(const std::filesystem::path& path) {
  const File file(path, File::Mode::read);
  std::string bytes(std::filesystem::file_size(path), '\0');
  bytes.resize(file.read(bytes));
  return bytes;
}

DraftFile::DraftFile(const std::filesystem::path& target, IfBusy if_busy)
    : File(draft_of(target), Mode::overwrite), target_(target) {
  require<InputError>(claim(if_busy == IfBusy::wait),
                      "another command is writing '{}'. Wait for it, or choose another output.", target);
}

DraftFile::~DraftFile() {
  if (!placed_) ::unlink(draft_of(target_).c_str());
}

void DraftFile::put_in_place() {
  std::filesystem::rename(draft_of(target_), target_);
  placed_ = true;
}

void replace_file(const std::filesystem::path& path, std::string_view bytes) {
  replace_file(path, [&](const File& file) { file.write(bytes); });
}

void replace_file(const std::filesystem::path& path, const std::function<void(const File&)>& write) {
  DraftFile draft(path, DraftFile::IfBusy::wait);
  write(draft);
  draft.sync();
  draft.put_in_place();
}

}  // namespace tessera
