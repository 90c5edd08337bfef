#include <tessera/train/data/image/preprocessor.h>
#include <tessera/train/recipe/run_config.h>

#include "train/data/samples.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

TEST(ScaledDecoding, LeavesTheSmallestWindowAsManyPixelsAsTheInputHas) {
  DataOptions data{.size = {100, 224}, .fit = Fit::crop, .scaled_decoding = ScaledDecoding::always};
  EXPECT_EQ(Preprocessor(data).decoding().least_side, 224);
  data.crop_share = 0.875;
  EXPECT_EQ(Preprocessor(data).decoding().least_side, 256);
  EXPECT_EQ(Preprocessor(data, {.crop = 0.5, .aspect = 2}).decoding().least_side, 448);
}

class LargeJpegs : public ::testing::Test {
 protected:
  LargeJpegs() {
    RandomStream noise({});
    for (int index = 0; index < 16; ++index) {
      Image image(64, 64, 1);
      for (uint8_t& pixel : image.pixels) pixel = noise.between(0, 255);
      run.scratch().write(text("photos/{}/{}.jpg", index % 2, index), to_jpeg(image));
    }
    const std::string set = text("{{type: folder, path: {}}}", run.scratch().path() / "photos");
    sets = {"data.train=" + set, "data.eval=" + set};
  }

  /// Of the first sample for training, and for evaluation.
  std::array<Pixels, 2> pixels_under(const Words& overrides) const {
    const RunConfig config = load_run_config(run.config(), sets + overrides);
    const DatasetPointer training = config.open_training_set();
    std::array<Pixels, 2> pixels{Pixels(64), Pixels(64)};
    RandomStream unused({});
    training->read(0, unused, pixels[0]);
    config.open_evaluation_sets(*training).front().samples->read(0, unused, pixels[1]);
    return pixels;
  }

  const SmallRun run;
  Words sets;
};

TEST_F(LargeJpegs, AreScaledOnlyForTrainingUnlessAsked) {
  const auto never = pixels_under({"data.scaled_decoding=never"});
  const auto always = pixels_under({"data.scaled_decoding=always"});
  ASSERT_NE(never[0], always[0]);
  ASSERT_NE(never[1], always[1]);
  EXPECT_EQ(pixels_under({}), (std::array{always[0], never[1]}));
  EXPECT_EQ(pixels_under({"data.preload=true"}), (std::array{always[0], never[1]}));
}

TEST_F(LargeJpegs, StayWholeInARunThatBeganWithoutTheKey) {
  const auto never = pixels_under({"data.scaled_decoding=never"});
  ASSERT_TRUE(succeeded(run.train(sets + Words{"data.scaled_decoding=never", "train.stop_at=1"})));
  std::string stored = read_file(run.output() / "config.yaml");
  const std::string line = "  scaled_decoding: never\n";
  run.scratch().write(run.output() / "config.yaml", stored.erase(stored.find(line), line.size()));
  EXPECT_EQ(pixels_under({}), never);
  EXPECT_TRUE(succeeded(run.train(sets)));
}

}  // namespace
}  // namespace tessera::test
