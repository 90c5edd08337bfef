#include <cerrno>

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <tessera/train/files/mapped_file.h>
#include <tessera/train/files/mappings.h>

namespace tessera {

namespace fs = std::filesystem;

MappedFile::MappedFile(const fs::path& path, const config::Place& named_at) {
  const auto refuse = [&](const std::string& reason) { named_at.fail("cannot open '{}': {}", path, reason); };
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (error) refuse(error.message());
  if (fs::is_directory(status)) refuse("it is a folder, but a file is needed");
  if (!fs::is_regular_file(status)) refuse("it is a pipe or a device, but a file is needed");

  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) refuse(std::generic_category().message(errno));
  const off_t size = ::lseek(descriptor, 0, SEEK_END);
  void* start = size == 0 ? nullptr : ::mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int reason = errno;
  const Bytes mapped(static_cast<const uint8_t*>(start), size);
  if (size > 0 && start != MAP_FAILED) note_mapping(mapped, descriptor, path);
  ::close(descriptor);
  if (start == MAP_FAILED) refuse(std::generic_category().message(reason));
  if (size == 0) return;
  start_.reset(mapped.data(), [start, mapped](const uint8_t*) {
    forget_mapping(mapped);
    ::munmap(start, mapped.size());
  });
  size_ = size;
}

void MappedFile::expect_random_access() const { ::madvise(const_cast<uint8_t*>(start_.get()), size_, MADV_RANDOM); }

void MappedFile::prefetch(int64_t begin, int64_t end) const {
  static const int64_t page = ::sysconf(_SC_PAGESIZE);
  begin -= begin % page;
  ::madvise(const_cast<uint8_t*>(start_.get()) + begin, end - begin, MADV_WILLNEED);
}

}  // namespace tessera
