#include <algorithm>

#include <tessera/ops/ops.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/report/jpeg.h>
#include <tessera/train/report/mistakes.h>
#include <tessera/train/report/page.h>

#include "train/support/small_run.h"

namespace tessera::report {
namespace {

using test::contains;

TEST(Mistakes, AreTheNearestWrongImagesAndTheirClasses) {
  // On a circle. The sample 0 lies among seven of another class, far from the only other one of its own.
  const Tensor angles = test::doubles({0.01, 0, 0.1, 0.2, 0.31, 0.43, 0.56, 0.7, 2}, {9, 1});
  const LabelledEmbeddings set{concatenate({cos(angles), sin(angles)}, 1),
                               from_values<int64_t>({5, 3, 3, 3, 3, 3, 3, 3, 5})};
  const Mistakes mistakes = mistakes_of_retrieval(measure_retrieval(set), set, nullptr);
  ASSERT_EQ(mistakes.worst.size(), 1);
  EXPECT_EQ(mistakes.worst[0].query, 0);
  std::string found;
  for (const auto& [image, score, matches] : mistakes.worst[0].nearest)
    found += text("{}{} ", image, matches ? "+" : "");
  EXPECT_EQ(found, "1 2 3 4 5 8+ ");
  const auto listed = [](const Mistakes& all) {
    std::string lines;
    for (const auto& [label, other, count, samples] : all.confusions)
      lines += text("{}>{} {}/{} ", label, other, count, samples);
    return lines;
  };
  EXPECT_EQ(listed(mistakes), "3>5 2/7 5>3 2/2 ");
  EXPECT_EQ(listed(mistakes_of_guesses(from_values<int64_t>({1, 2, 2, 1, 0}, {5, 1}),
                                       from_values<int64_t>({0, 1, 1, 1, -1}))),
            "1>2 2/3 0>1 1/1 ");
}

TEST(Mistakes, AppearInTheReportOfARun) {
  const test::SmallRun run;
  ASSERT_TRUE(test::succeeded(run.train({"train.steps=1", "data.eval.noise=0.95", "eval.metrics=recall_at_1"})));
  const std::string page = test::read_file(run.output() / "report.html");
  for (const char* part : {"<h3>Worst misses", "<h3>Sample queries", "<h3>Most confused classes",
                           R"(<figure class="wrong"><img)", R"(<figure class="right"><img)"}) {
    EXPECT_TRUE(contains(page, part));
  }
}

TEST(Lineups, StaySmallAndShowNamesAsText) {
  Image noise(140, 12, 3);
  RandomStream random(RandomKey{});
  for (uint8_t& value : noise.pixels) value = random.word();
  const std::string name = "<script>" + std::string(300, '&');
  const Figures figures{.lineups = {{name, name, {60, {6, Thumbnail{noise, name, name}}}}},
                        .tables = {{name, name, {name}, {500, {name}}}}};
  const std::string html = figure_section(figures, 1);
  EXPECT_LT(html.size(), 485'000);
  EXPECT_TRUE(contains(html, "data:image/jpeg"));
  EXPECT_TRUE(contains(html, "Rows that do not fit"));
  EXPECT_FALSE(contains(html, "<script"));
}

TEST(Lineups, JpegsLookLikeTheirImages) {
  for (const int64_t channels : {1, 3}) {
    Image image(9, 20, channels);
    for (size_t i = 0; i < image.pixels.size(); ++i) image.pixels[i] = 60 * (i % channels) + 5 * (i / channels % 20);
    const std::string bytes = encode_jpeg(image);
    const Image back = decode_image({reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()});
    EXPECT_TRUE(std::ranges::equal(back.pixels, image.pixels, [](int a, int b) { return std::abs(a - b) <= 4; }));
  }
}

}  // namespace
}  // namespace tessera::report
