#include <future>

#include <tessera/core/kernel/launch.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/data/image/gpu/jpeg_engines.h>
#include <tessera/train/data/image/gpu/shrink_kernels.h>

#include "train/data/samples.h"

namespace tessera::test {
namespace {

using namespace std::string_literals;

TESSERA_DEVICE_SUITE(Shrinking);

TEST_P(Shrinking, AveragesSquaresAndWhatIsLeftOfThemAtTheEdges) {
  // Rows of 12 bytes, of which an image of 3 × 3 pixels uses 9. A byte's value is its place.
  const Tensor bytes = arange(36, device()).to(DType::uint8);
  const Tensor results = empty({5, 3}, bytes.options());
  const uint8_t* pixels = bytes.data<uint8_t>();
  kernel::for_each_index(
      device(), 5,
      kernel::ShrinkImages{{{pixels, 12, 3, 3, 2, 0}, {pixels, 12, 3, 4, 8, 4}}, 2, results.data<uint8_t>()});
  EXPECT_TRUE(same(results, doubles({8, 9, 10, 12, 13, 14, 26, 27, 28, 30, 31, 32, 17, 18, 19}, {5, 3})));
}

class JpegEngines : public ::testing::Test {
 protected:
  void SetUp() override {
    TESSERA_SKIP_WITHOUT_GPU();
    const std::string file = to_jpeg(gradient(64, 64, 3));
    if (!decode_on_engines(Device::cuda(), {to_bytes(file), 64, 64, 2})) GTEST_SKIP() << "needs nvJPEG and its engines";
  }

  static Image on_gpu(const std::string& file, int64_t least_side) {
    return decode(file, {.least_side = least_side, .device = Device::cuda()});
  }
};

TEST_F(JpegEngines, GiveNearlyTheCpusPixelsAndTheSameInAnyCompany) {
  std::vector<std::string> files;
  std::vector<Image> alone;
  for (const auto& [height, width] : {std::pair{128, 129}, {301, 255}, {1200, 1600}, {517, 3001}, {4000, 5001}}) {
    const std::string& file = files.emplace_back(to_jpeg(gradient(height, width, 3)));
    EXPECT_TRUE(alike(alone.emplace_back(on_gpu(file, 64)), decode(file, {.least_side = 64}), 4)) << height;
  }
  std::vector<std::future<bool>> threads(30);
  for (size_t first = 0; first < threads.size(); ++first) {
    threads[first] = std::async(std::launch::async, [&, first] {
      bool repeats = true;
      for (size_t i = first; i < first + 6; ++i)
        repeats &= on_gpu(files[i % files.size()], 64).pixels == alone[i % files.size()].pixels;
      return repeats;
    });
  }
  for (std::future<bool>& thread : threads) EXPECT_TRUE(thread.get());
}

TEST_F(JpegEngines, TurnImagesUprightAndLeaveOtherKindsAndDamageToTheCpu) {
  const Image image = gradient(256, 384, 3);
  const std::string turned = to_jpeg(image, {.exif = "II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0\6\0\0\0"s});
  EXPECT_EQ(on_gpu(turned, 64).height, 96);
  EXPECT_TRUE(alike(on_gpu(turned, 64), decode(turned, {.least_side = 64}), 4));
  for (const std::string& file : {to_jpeg(image, {.progressive = true}), to_jpeg(gradient(256, 384, 1))})
    EXPECT_TRUE(alike(on_gpu(file, 64), decode(file, {.least_side = 64})));

  std::string file = to_jpeg(image);
  EXPECT_TRUE(alike(on_gpu(file, 200), decode(file)));
  EXPECT_TRUE(throws<InputError>([&] { on_gpu(file.substr(0, file.size() - 400), 64); }, "cut short"));
  EXPECT_TRUE(throws<InputError>([&] { on_gpu(file.replace(file.size() / 2, 2, "\xFF\xC4"), 64); }, "bad JPEG data"));
}

}  // namespace
}  // namespace tessera::test
