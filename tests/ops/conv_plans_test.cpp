#include <cstdlib>

#include <tessera/core/driver.h>
#include <tessera/core/external_allocator.h>
#include <tessera/core/stream.h>
#include <tessera/ops/conv/plan_cache.h>
#include <tessera/ops/conv/plans.h>
#include <tessera/ops/ops.h>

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

TEST(ConvPlans, ARecordedEngineThatIsNotOfferedIsReplaced) {
  TESSERA_SKIP_WITHOUT_GPU();
  const Tensor x = randn({5, 8, 9, 9}, {DType::bfloat16, Device::cuda()});
  const Tensor y = conv2d(x, x);
  const ConvPlans chosen = conv_plans();
  ASSERT_FALSE(chosen.empty());
  const std::string problem = "output bfloat16 5x8x9x9 by 5x9x9 stride 1x1 padding 0x0 dilation 1x1";
  restore_conv_plans({{problem, "engine of another card"}});
  EXPECT_TRUE(same(conv2d(x, x), y));
  EXPECT_EQ(conv_plans(), chosen);
}

/// Gives out memory only for the stream that was current when it was made.
class OneStreamAllocator : public ExternalAllocator {
 public:
  std::shared_ptr<void> allocate(Device device, int64_t bytes) override {
    EXPECT_TRUE(current_stream(device) == stream_);
    return kept_.emplace_back(driver(device).allocate(bytes, Driver::Memory::device));
  }
  int64_t cached_bytes(Device /*device*/) override { return 0; }

 private:
  Stream stream_ = current_stream(Device::cuda());
  std::vector<std::shared_ptr<void>> kept_;
};

TEST(ConvPlans, AreTimedOnTheStreamOfAnotherFrameworksAllocator) {
  TESSERA_SKIP_WITHOUT_GPU();
  const TemporaryFolder folder;
  setenv("TESSERA_CACHE_DIR", folder.path().c_str(), 1);
  const TensorOptions options{DType::bfloat16, Device::cuda()};
  const Tensor x = ones({16, 64, 24, 24}, options);
  const Tensor filters = zeros({64, 64, 3, 3}, options).set_requires_grad();
  OneStreamAllocator allocator;
  {
    const AllocatorGuard guard(allocator);
    conv2d(x, filters, {.padding = {1, 1}}).backward(x);
  }
  EXPECT_EQ(max(filters.grad()).item(), 16 * 24 * 24);
  unsetenv("TESSERA_CACHE_DIR");
}

}  // namespace
}  // namespace tessera::test
