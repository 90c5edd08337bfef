#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <tessera/core/error.h>
#include <tessera/core/escape.h>
#include <tessera/train/files/mappings.h>

namespace tessera {
namespace {

struct Mapping {
  Bytes bytes;
  std::filesystem::path path;
  ino_t inode;
  std::string complaint;  ///< Made beforehand, since a signal handler cannot.

  /// The page in which a file now ends gives zeros for what is lost, and no signal.
  bool has_shrunk() const {
    struct stat now{};
    return ::stat(path.c_str(), &now) == 0 && now.st_ino == inode && now.st_size < std::ssize(bytes);
  }
};

struct Mappings {
  /// The handler may take it: a bus error comes to the thread that read, and none reads mapped bytes while holding it.
  std::mutex mutex;
  std::map<const uint8_t*, Mapping, std::greater<>> by_start;
  bool watched = false;
  const Mapping* shrunk = nullptr;
  const uint8_t* last_checked = nullptr;
};

Mappings& mappings() {
  static auto& all = *new Mappings;  // never destroyed: static data sets are unmapped after it would be
  return all;
}

thread_local bool reads_zeros = false;

void on_bus_error(int number, siginfo_t* fault, void*) {
  Mappings& all = mappings();
  const std::scoped_lock lock(all.mutex);
  auto* const address = static_cast<uint8_t*>(fault->si_addr);
  const auto found = all.by_start.lower_bound(address);
  if (found == all.by_start.end() || address >= found->first + found->second.bytes.size()) {
    std::signal(number, SIG_DFL);
    std::raise(number);
    return;
  }
  const auto& [start, mapping] = *found;
  all.shrunk = &mapping;
  uint8_t* const page = address - (address - start) % ::getpagesize();
  const size_t rest = start + mapping.bytes.size() - page;
  if (reads_zeros && ::mmap(page, rest, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == page) return;
  for (const std::string_view part : {std::string_view(mapping.complaint), std::string_view("\n")}) {
    if (::write(STDERR_FILENO, part.data(), part.size()) < 0) break;
  }
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

void note_mapping(Bytes bytes, int descriptor, const std::filesystem::path& path) {
  struct stat status{};
  ::fstat(descriptor, &status);
  const std::string complaint =
      escape_controls(text("{}: the file was cut short while it was in use, or its disk failed", path));
  const std::scoped_lock lock(mappings().mutex);
  mappings().by_start.emplace(bytes.data(), Mapping{bytes, path, status.st_ino, complaint});
}

void forget_mapping(Bytes bytes) {
  Mappings& all = mappings();
  const std::scoped_lock lock(all.mutex);
  if (all.shrunk != nullptr && all.shrunk->bytes.data() == bytes.data()) all.shrunk = nullptr;
  all.by_start.erase(bytes.data());
}

MappingWatch::MappingWatch() {
  const std::scoped_lock lock(mappings().mutex);
  mappings().watched = true;
  struct sigaction action{};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  sigaction(SIGBUS, &action, &outer_);
}

MappingWatch::~MappingWatch() {
  const std::scoped_lock lock(mappings().mutex);
  mappings().watched = false;
  sigaction(SIGBUS, &outer_, nullptr);
}

void read_lost_bytes_as_zeros() { reads_zeros = true; }

void require_whole_mappings() {
  constexpr size_t files_per_call = 4;  // in turn, since a set may have thousands
  Mappings& all = mappings();
  const std::scoped_lock lock(all.mutex);
  if (!all.watched) return;
  for (size_t count = 0; count < std::min(files_per_call, all.by_start.size()); ++count) {
    auto next = all.by_start.upper_bound(all.last_checked);
    if (next == all.by_start.end()) next = all.by_start.begin();
    all.last_checked = next->first;
    if (next->second.has_shrunk()) all.shrunk = &next->second;
  }
  if (all.shrunk != nullptr) throw Error(all.shrunk->complaint);
}

}  // namespace tessera
