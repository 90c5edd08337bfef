#include <cstdlib>

#include <tessera/ops/conv/plan_cache.h>

#include "support/support.h"

namespace tessera::test {
namespace {

PlanCache cache_in(const std::filesystem::path& folder, const std::string& platform) {
  setenv("TESSERA_CACHE_DIR", folder.c_str(), 1);
  PlanCache cache(platform);
  unsetenv("TESSERA_CACHE_DIR");
  return cache;
}

TEST(PlanCache, TheFirstChoiceStandsOnItsPlatform) {
  const TemporaryFolder folder;
  const PlanCache cache = cache_in(folder.path(), "a card");
  EXPECT_EQ(cache.find("3x3"), "");
  ASSERT_TRUE(cache.prepare());
  EXPECT_EQ(cache.settle("3x3", "engine 5 2=1"), "engine 5 2=1");
  EXPECT_EQ(cache_in(folder.path(), "a card").settle("3x3", "engine 6"), "engine 5 2=1");
  EXPECT_EQ(cache_in(folder.path(), "another card").find("3x3"), "");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path() / "convolutions/a card"), {}), 1);
}

TEST(PlanCache, StoresNothingWhereItCannot) {
  const TemporaryFolder folder;
  const PlanCache cache = cache_in(folder.write("a file", ""), "a card");
  EXPECT_FALSE(cache.prepare());
  EXPECT_EQ(cache.settle("3x3", "engine 5"), "");
}

}  // namespace
}  // namespace tessera::test
