#include <atomic>
#include <future>
#include <thread>

#include <tessera/train/data/sets/scan_cache.h>

#include "train/data/stored_sets.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

class ScanCache : public StoredSet {
 protected:
  ScanCache() { context.run_folder = folder.path() / "run"; }

  std::string scan() {
    return scan_once(key, context, [&] { return text("scan {}", ++scans); });
  }

  /// A file in a folder's place keeps even root from writing there.
  void block(const fs::path& path) const {
    fs::remove_all(path);
    folder.write(path, "");
  }

  ScanKey key{folder.path() / "images", "result", 1};
  const fs::path beside = key.folder / ".tessera";
  std::atomic<int> scans = 0;
};

TEST_F(ScanCache, ScansAgainOnlyIfTheResultIsStaleOrDamaged) {
  EXPECT_EQ(scan(), "scan 1");
  EXPECT_EQ(scan(), "scan 1");
  ++key.version;
  EXPECT_EQ(scan(), "scan 2");
  const std::string kept = read_file(beside / "result");
  for (const std::string& damaged :
       {kept + "0", kept.substr(0, kept.size() - 1) + "7", kept.substr(0, 9), std::string()}) {
    folder.write(beside / "result", damaged);
    const std::string next = text("scan {}", scans + 1);
    EXPECT_EQ(scan(), next);
    EXPECT_EQ(scan(), next);
  }
  EXPECT_EQ(logged, "");
}

TEST_F(ScanCache, WritesBesideTheDataOrElseInTheCacheOrElseInTheRunFolder) {
  for (const fs::path& place : {beside, cache, context.run_folder}) {
    const std::string result = scan();
    EXPECT_EQ(scan(), result);
    EXPECT_FALSE(fs::is_empty(place)) << place;
    block(place);
  }
  EXPECT_EQ(logged, "");
  EXPECT_EQ(scan(), "scan 4");
  EXPECT_TRUE(contains(logged, "result is not kept"));
}

TEST_F(ScanCache, WritesOnlyInTheCacheWithoutARun) {
  const fs::path run = std::exchange(context.run_folder, {});
  EXPECT_EQ(scan(), "scan 1");
  EXPECT_FALSE(fs::exists(beside));
  context.run_folder = run;
  EXPECT_EQ(scan(), "scan 1");
  key.folder /= "c00";
  EXPECT_EQ(scan(), "scan 2");
}

TEST_F(ScanCache, OneScansWhileTheOthersWait) {
  std::vector<std::future<std::string>> jobs(4);
  for (auto& job : jobs) {
    job = std::async(std::launch::async, [&] {
      return scan_once(key, context, [&] {
        std::this_thread::sleep_for(std::chrono::milliseconds(100));
        return text("scan {}", ++scans);
      });
    });
  }
  for (auto& job : jobs) EXPECT_EQ(job.get(), "scan 1");
}

TEST_F(ScanCache, AScanThatFailsKeepsNothingAndBlocksNobody) {
  EXPECT_TRUE(throws([&] { scan_once(key, context, []() -> std::string { fail("broken"); }); }, "broken"));
  EXPECT_EQ(scan(), "scan 1");
}

}  // namespace
}  // namespace tessera::test
