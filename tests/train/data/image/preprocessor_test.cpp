#include <algorithm>
#include <set>

#include <tessera/train/config/section.h>
#include <tessera/train/data/image/jitter.h>
#include <tessera/train/data/image/preprocessor.h>

#include "train/data/samples.h"

namespace tessera::test {
namespace {

Pixels prepared(const Image& image, const DataOptions& data, const AugmentOptions& augment = {}, uint64_t draw = 0) {
  const Preprocessor preprocessor(data, augment);
  Pixels input(preprocessor.layout().bytes());
  RandomStream random({}, draw);
  preprocessor.apply(image, random, input);
  return input;
}

std::set<Pixels> outcomes(const Image& image, const DataOptions& data, const AugmentOptions& augment) {
  std::set<Pixels> seen;
  for (uint64_t draw = 0; draw < 200; ++draw) seen.insert(prepared(image, data, augment, draw));
  return seen;
}

TEST(Preprocessor, ConvertsBetweenGreyAndColour) {
  const Image primaries = image_of(1, 3, 3, {255, 0, 0, 0, 255, 0, 0, 0, 255});
  EXPECT_EQ(prepared(primaries, {.size = {1, 3}, .channels = 1}), (Pixels{76, 150, 29}));
  EXPECT_EQ(prepared(image_of(1, 2, 1, {7, 9}), {.size = {1, 2}}), (Pixels{7, 7, 7, 9, 9, 9}));
}

TEST(Preprocessor, InterpolatesWhenEnlargingAndAveragesWhenShrinking) {
  EXPECT_EQ(prepared(image_of(1, 2, 1, {0, 100}), {.size = {1, 4}, .channels = 1}), (Pixels{0, 25, 75, 100}));
  EXPECT_EQ(prepared(image_of(2, 1, 1, {0, 100}), {.size = {4, 1}, .channels = 1}), (Pixels{0, 25, 75, 100}));
  // The triangle gives weights of 3, 3 and 1 sevenths. Sampling between two pixels would miss the last of them.
  EXPECT_EQ(prepared(image_of(1, 4, 1, {0, 0, 70, 140}), {.size = {1, 2}, .channels = 1}), (Pixels{10, 90}));
  EXPECT_EQ(prepared(image_of(1, 2, 3, {0, 10, 20, 100, 110, 120}), {.size = {1}}), (Pixels{50, 60, 70}));
}

// The expected pixels are Pillow's, and for the centre crops those of transformers and of timm.
TEST(Preprocessor, BicubicResizingOvershootsUpToTheRangeOfAPixel) {
  const Image edge = image_of(1, 4, 1, {0, 0, 255, 200});
  const auto at_width = [&](int64_t width) {
    return prepared(edge, {.size = {1, width}, .channels = 1, .interpolation = Interpolation::bicubic});
  };
  EXPECT_EQ(at_width(8), (Pixels{0, 0, 0, 53, 207, 255, 216, 195}));
  EXPECT_EQ(at_width(3), (Pixels{0, 129, 228}));
}

TEST(Preprocessor, CutsWholePixelsFromTheCentreOfALargerSize) {
  Image ramps(7, 11, 1);
  for (size_t i = 0; i < ramps.pixels.size(); ++i) ramps.pixels[i] = 37 * i % 251;
  DataOptions data{
      .size = {3}, .fit = Fit::crop, .channels = 1, .interpolation = Interpolation::bicubic, .crop_share = 0.7};
  EXPECT_EQ(prepared(ramps, data), (Pixels{116, 109, 146, 113, 158, 129, 142, 106, 139}));
  EXPECT_EQ(prepared(Preprocessor(data).reduced(ramps), data), prepared(ramps, data));
  data.crop_rounding = CropRounding::even;
  EXPECT_EQ(prepared(ramps, data), (Pixels{109, 146, 110, 158, 129, 115, 106, 139, 117}));

  const auto cropped = outcomes(ramps, data, {.crop = 0.5});
  data.crop_share.reset();
  EXPECT_EQ(cropped, outcomes(ramps, data, {.crop = 0.5}));
  EXPECT_TRUE(throws<InputError>([] { const Preprocessor unused({.crop_share = 0.9}); }, "needs data.fit to be crop"));
}

TEST(Preprocessor, RotatesBothWaysOverTheBackground) {
  EXPECT_EQ(rotate(image_of(2, 2, 1, {1, 2, 3, 4}), 90, {}).pixels, (Pixels{2, 4, 1, 3}));
  EXPECT_EQ(rotate(image_of(1, 3, 3, Pixels(9, 50)), 90, {7, 8, 9}).pixels, (Pixels{7, 8, 9, 50, 50, 50, 7, 8, 9}));

  Image dot(41, 41, 1);
  *dot.at(20, 40) = 255;
  std::set<int64_t> rows;
  for (const Pixels& turned : outcomes(dot, {.size = {41}, .channels = 1, .background = {0}}, {.rotate = 30})) {
    rows.insert((std::ranges::max_element(turned) - turned.begin()) / 41);
  }
  EXPECT_EQ(*rows.begin(), 10);  // 20 sin 30° each way
  EXPECT_EQ(*rows.rbegin(), 30);
}

TEST(Preprocessor, ErasesARectangleInItsShareOfTheImages) {
  std::multiset<int64_t> areas;
  for (uint64_t draw = 0; draw < 1000; ++draw) {
    const Pixels input =
        prepared(Image(40, 50, 1), {.size = {40, 50}, .channels = 1, .mean = {0.2}}, {.erase = 0.25}, draw);
    const int64_t area = std::ranges::count(input, 51);
    ASSERT_EQ(std::ranges::count(input, 0), 2000 - area);
    if (area == 0) continue;
    const int64_t first = std::ranges::find(input, 51) - input.begin();
    const int64_t last = input.rend() - std::find(input.rbegin(), input.rend(), 51) - 1;
    ASSERT_EQ(area, (last / 50 - first / 50 + 1) * (last % 50 - first % 50 + 1));
    areas.insert(area);
  }
  EXPECT_NEAR(areas.size(), 250, 45);
  EXPECT_NEAR(*areas.begin(), 0.02 * 2000, 15);
  EXPECT_NEAR(*areas.rbegin(), 0.33 * 2000, 30);
}

TEST(Preprocessor, CropsToTheCentreOrPads) {
  const Image wide = image_of(1, 3, 1, {10, 20, 30});
  const Image tall = image_of(3, 1, 1, {10, 20, 30});
  EXPECT_EQ(prepared(wide, {.size = {1}, .fit = Fit::crop, .channels = 1}), Pixels{20});
  EXPECT_EQ(prepared(tall, {.size = {1}, .fit = Fit::crop, .channels = 1}), Pixels{20});
  EXPECT_EQ(prepared(wide, {.size = {3}, .fit = Fit::pad, .channels = 1, .background = {0}}),
            (Pixels{0, 0, 0, 10, 20, 30, 0, 0, 0}));
  EXPECT_EQ(prepared(image_of(1, 1, 1, {5}), {.size = {1, 3}, .fit = Fit::pad, .background = {1, 0, 0.2}}),
            (Pixels{255, 0, 51, 5, 5, 5, 255, 0, 51}));
}

TEST(Preprocessor, PaddingRoundsAsPillowDoes) {
  const auto padded = [](int64_t height, int64_t width, const Shape& size) {
    return prepared(image_of(height, width, 1, Pixels(height * width, 9)),
                    {.size = size, .fit = Fit::pad, .channels = 1, .background = {0}});
  };
  EXPECT_EQ(padded(1, 1, {1, 2}), (Pixels{9, 0}));
  EXPECT_EQ(padded(1, 1, {1, 4}), (Pixels{0, 0, 9, 0}));
  EXPECT_EQ(padded(1, 1, {4, 1}), (Pixels{0, 0, 9, 0}));
  EXPECT_EQ(padded(2, 5, {1, 4}), (Pixels{0, 9, 9, 0}));
  EXPECT_EQ(padded(7, 2, {6, 1}), (Pixels{0, 9, 9, 9, 9, 0}));
}

TEST(Preprocessor, ShiftsEachWayAndRepeatsTheEdge) {
  const std::set<Pixels> expected{{1, 2, 3, 4}, {1, 1, 3, 3}, {2, 2, 4, 4}, {1, 2, 1, 2}, {3, 4, 3, 4},
                                  {1, 1, 1, 1}, {2, 2, 2, 2}, {3, 3, 3, 3}, {4, 4, 4, 4}};
  EXPECT_EQ(outcomes(image_of(2, 2, 1, {1, 2, 3, 4}), {.size = {2}, .channels = 1}, {.shift = 1}), expected);
}

TEST(Preprocessor, FlipsPixelsAndNotChannels) {
  EXPECT_EQ(outcomes(image_of(1, 2, 3, {1, 2, 3, 4, 5, 6}), {.size = {1, 2}}, {.flip = true}),
            (std::set<Pixels>{{1, 2, 3, 4, 5, 6}, {4, 5, 6, 1, 2, 3}}));
}

TEST(Preprocessor, RandomCropKeepsItsShareOfTheArea) {
  Image ramp(1, 200, 1);
  for (int column = 0; column < 200; ++column) ramp.pixels[column] = column;
  std::set<int> starts;
  std::set<int> lengths;
  for (const Pixels& window : outcomes(ramp, {.size = {1, 200}, .channels = 1}, {.crop = 0.25})) {
    starts.insert(window.front());
    lengths.insert(window.back() - window.front() + 1);
  }
  EXPECT_NEAR(*lengths.begin(), 103, 4);
  EXPECT_NEAR(*lengths.rbegin(), 198, 2);
  EXPECT_GT(starts.size(), 30U);
}

TEST(Preprocessor, RandomResizedCropVariesAreaAndProportionsOverTheWholeImage) {
  Image places(100, 200, 3);
  for (int row = 0; row < 100; ++row) {
    for (int column = 0; column < 200; ++column)
      std::ranges::copy(Colour{uint8_t(row), uint8_t(column)}, places.at(row, column));
  }
  std::set<double> areas;
  std::set<double> ratios;
  std::set<int> lefts;
  for (const Pixels& window : outcomes(places, {.size = {16}, .fit = Fit::crop}, {.crop = 0.25, .aspect = 2})) {
    const double height = (window[window.size() - 3] - window[0]) * 16 / 15.;
    const double width = (window[window.size() - 2] - window[1]) * 16 / 15.;
    areas.insert(height * width / (100 * 100));
    ratios.insert(width / height);
    lefts.insert(window[1]);
  }
  EXPECT_NEAR(*areas.begin(), 0.26, 0.03);
  EXPECT_NEAR(*areas.rbegin(), 0.98, 0.04);
  EXPECT_NEAR(*ratios.begin(), 0.52, 0.04);
  EXPECT_NEAR(*ratios.rbegin(), 1.95, 0.1);
  EXPECT_LT(*lefts.begin(), 10);
  EXPECT_GT(*lefts.rbegin(), 120);
}

TEST(ColourJitter, ChangesEachPropertyAsDefined) {
  const auto changed = [](const ColourChange& change) {
    Image image = image_of(1, 2, 3, {200, 100, 40, 10, 10, 10});  // whose greys are 123 and 10
    change_colours(image, change);
    return image.pixels;
  };
  EXPECT_EQ(changed({.brightness = 1.5}), (Pixels{255, 150, 60, 15, 15, 15}));
  EXPECT_EQ(changed({.contrast = 0.5}), (Pixels{133, 83, 53, 38, 38, 38}));
  EXPECT_EQ(changed({.saturation = 2}), (Pixels{255, 77, 0, 10, 10, 10}));
  EXPECT_EQ(changed({.hue = 1. / 3}), (Pixels{40, 200, 100, 10, 10, 10}));
  EXPECT_EQ(changed({.hue = -1. / 3}), (Pixels{100, 40, 200, 10, 10, 10}));
  EXPECT_EQ(changed({.hue = 0.05}), (Pixels{200, 148, 40, 10, 10, 10}));
  EXPECT_EQ(changed({.hue = -0.5}), (Pixels{40, 140, 200, 10, 10, 10}));
}

TEST(ColourJitter, SpansItsRangeAndSparesThePadding) {
  const DataOptions padded{.size = {1, 2}, .fit = Fit::pad, .channels = 1};
  const std::set<Pixels> seen =
      outcomes(image_of(1, 1, 1, {100}), padded, {.brightness = 0.1, .saturation = 1, .hue = 0.5});
  EXPECT_EQ(*seen.begin(), (Pixels{90, 255}));
  EXPECT_EQ(*seen.rbegin(), (Pixels{110, 255}));
}

/// Reads `keys` as if each stood on a line of its own, below "data:".
DataOptions read_options(const std::vector<std::pair<std::string, std::vector<std::string>>>& keys) {
  using config::Node;
  Node data{.kind = Node::Kind::map};
  int line = 1;
  for (const auto& [name, values] : keys) {
    Node entry{.kind = Node::Kind::list};
    for (const std::string& value : values) entry.children.push_back(Node::scalar(value));
    if (values.size() == 1) entry = Node::scalar(values.front());
    entry.name = name;
    entry.place = {"run.yaml", ++line, "data." + name};
    data.children.push_back(entry);
  }
  DataOptions options;
  config::read(data, options);
  return options;
}

TEST(DataOptions, ReadsLoneValuesAndLists) {
  const DataOptions options =
      read_options({{"size", {"8", "6"}}, {"fit", {"pad"}}, {"mean", {"0.1", "0.2", "0.3"}}, {"std", {"0.25"}}});
  EXPECT_EQ(Preprocessor(options).layout().shape, (Shape{3, 8, 6}));
  EXPECT_EQ(options.fit, Fit::pad);
  EXPECT_EQ(options.mean, (std::vector{0.1, 0.2, 0.3}));
  EXPECT_EQ(options.std, std::vector{0.25});
}

TEST(DataOptions, NamesTheLineOfAKeyThatDisagrees) {
  EXPECT_TRUE(
      throws<InputError>([] { read_options({{"size", {"1", "2", "3"}}}); }, "run.yaml:2: data.size: needs one"));
  EXPECT_TRUE(throws<InputError>([] { read_options({{"channels", {"2"}}}); }, "run.yaml:2: data.channels: needs 1"));
  EXPECT_TRUE(throws<InputError>([] { read_options({{"channels", {"1"}}, {"std", {"1", "1", "1"}}}); },
                                 "run.yaml:3: data.std: needs one value"));
  EXPECT_TRUE(throws<InputError>([] { const Preprocessor unused({.mean = {}}); }, "data.mean: needs one value"));
}

}  // namespace
}  // namespace tessera::test
