#include <algorithm>
#include <atomic>
#include <fstream>
#include <limits>
#include <optional>
#include <sstream>
#include <string>

#include <tessera/core/host_memory.h>

namespace tessera {
namespace {

constexpr int64_t no_limit = std::numeric_limits<int64_t>::max();
constexpr int64_t kibibyte = 1024;

/// The most that this process may hold in all.
std::atomic<int64_t> allotment = no_limit;

/// The number after `label` on the first line that begins with it. A limit of "max" is none.
std::optional<int64_t> number_in(const std::filesystem::path& path, std::string_view label = "") {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);) {
    int64_t number = 0;
    if (line.starts_with(label) && std::istringstream(line.substr(label.size())) >> number) return number;
  }
  return std::nullopt;
}

/// What the two versions of control groups call the same things.
struct CgroupNames {
  const char* mount;
  const char* limit;
  const char* usage;
  const char* page_cache[2];
};

constexpr CgroupNames cgroup_v1{"sys/fs/cgroup/memory",
                                "memory.limit_in_bytes",
                                "memory.usage_in_bytes",
                                {"total_active_file ", "total_inactive_file "}};
constexpr CgroupNames cgroup_v2{"sys/fs/cgroup", "memory.max", "memory.current", {"active_file ", "inactive_file "}};

int64_t room_in_cgroup(const std::filesystem::path& folder, const CgroupNames& names) {
  const std::optional<int64_t> limit = number_in(folder / names.limit);
  if (!limit) return no_limit;
  int64_t held = number_in(folder / names.usage).value_or(0);
  for (const char* label : names.page_cache) held -= number_in(folder / "memory.stat", label).value_or(0);
  return *limit - std::clamp<int64_t>(held, 0, *limit);
}

int64_t held_by_process() { return number_in("/proc/self/status", "RssAnon:").value_or(0) * kibibyte; }

/// What `ulimit -v` and `ulimit -d` leave, which some schedulers set in place of a control group.
int64_t room_within_ulimits() {
  int64_t room = no_limit;
  for (const auto& [name, usage] : {std::pair("Max address space", "VmSize:"), {"Max data size", "VmData:"}}) {
    const std::optional<int64_t> limit = number_in("/proc/self/limits", name);
    if (limit) room = std::min(room, *limit - number_in("/proc/self/status", usage).value_or(0) * kibibyte);
  }
  return room;
}

}  // namespace

int64_t available_host_memory(const std::filesystem::path& root) {
  constexpr int64_t plenty = int64_t{1} << 40;  // where there is no /proc to say, nothing is refused
  int64_t bytes = number_in(root / "proc/meminfo", "MemAvailable:").value_or(plenty) * kibibyte;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {  // such as "0::/job/step", or "4:memory:/job/step"
    const bool unified = line.starts_with("0::");
    if (!unified && line.find(":memory:") == std::string::npos) continue;
    const CgroupNames& names = unified ? cgroup_v2 : cgroup_v1;
    // Every group above limits it too. A container sees its own as the topmost, whatever the line says.
    std::filesystem::path folder = root / names.mount;
    bytes = std::min(bytes, room_in_cgroup(folder, names));
    for (const auto& name : std::filesystem::path(line.substr(line.find(":/") + 1)).relative_path()) {
      bytes = std::min(bytes, room_in_cgroup(folder /= name, names));
    }
  }
  return bytes;
}

bool host_can_supply(int64_t bytes) {
  return bytes - number_in("/proc/meminfo", "SwapFree:").value_or(0) * kibibyte <= available_host_memory();
}

// The part is fixed now, or a process that asks late would get a part of what the others have left.
void share_host_memory(int processes) {
  allotment = processes > 1 ? held_by_process() + available_host_memory() / processes : no_limit;
}

int64_t own_host_memory() {
  return std::clamp<int64_t>(std::min(allotment - held_by_process(), room_within_ulimits()), 0,
                             available_host_memory());
}

}  // namespace tessera
