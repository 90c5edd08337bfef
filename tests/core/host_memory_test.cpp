#include <sys/resource.h>

#include <tessera/core/allocator.h>
#include <tessera/core/host_memory.h>

#include "support/support.h"

namespace tessera::test {
namespace {

/// The files of a host that has 8,000 KiB available, of which 100 are free.
class HostMemory : public ::testing::Test {
 protected:
  void SetUp() override { root.write("proc/meminfo", "MemTotal: 9000 kB\nMemFree: 100 kB\nMemAvailable:   8000 kB\n"); }
  int64_t available() const { return available_host_memory(root.path()); }

  const TemporaryFolder root;
};

TEST_F(HostMemory, CountsThePageCache) { EXPECT_EQ(available(), 8000 * 1024); }

TEST_F(HostMemory, KeepsWithinEveryCgroupAbove) {
  root.write("proc/self/cgroup", "0::/job/step\n");
  root.write("sys/fs/cgroup/job/step/memory.max", "max\n");
  EXPECT_EQ(available(), 8000 * 1024);
  root.write("sys/fs/cgroup/job/memory.max", "5000\n");
  root.write("sys/fs/cgroup/job/memory.current", "4900\n");
  root.write("sys/fs/cgroup/job/memory.stat", "anon 900\nfile 4000\ninactive_file 3000\nactive_file 500\n");
  EXPECT_EQ(available(), 3600);
}

TEST_F(HostMemory, FindsAContainersLimitUnderTheFirstVersion) {
  root.write("proc/self/cgroup", "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/\n");
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(available(), 8000 * 1024);
  root.write("sys/fs/cgroup/memory/memory.limit_in_bytes", "5000\n");
  root.write("sys/fs/cgroup/memory/memory.usage_in_bytes", "3000\n");
  root.write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 1000\n");
  EXPECT_EQ(available(), 3000);
}

TEST_F(HostMemory, IsSharedAmongAHostsProcesses) {
  release_cached_memory(Device::cpu());
  share_host_memory(16);
  const int64_t part = available_memory(Device::cpu());
  share_host_memory(1);
  const int64_t whole = available_memory(Device::cpu());
  EXPECT_GT(part, whole / 32);  // other programs come and go meanwhile
  EXPECT_LT(part, whole / 8);
}

TEST_F(HostMemory, KeepsWithinTheLimitsOfTheProcess) {
  for (const auto resource : {RLIMIT_AS, RLIMIT_DATA}) {
    rlimit usual{};
    ASSERT_EQ(::getrlimit(resource, &usual), 0);
    const std::string status = read_file("/proc/self/status");
    const rlim_t used = std::stoull(status.substr(status.find(resource == RLIMIT_AS ? "VmSize:" : "VmData:") + 7))
                        << 10;
    const rlimit tight{used + (64 << 20), usual.rlim_max};
    ASSERT_EQ(::setrlimit(resource, &tight), 0);
    const int64_t room = own_host_memory();
    ::setrlimit(resource, &usual);
    EXPECT_NEAR(room, 64 << 20, 8 << 20);
  }
}

}  // namespace
}  // namespace tessera::test
