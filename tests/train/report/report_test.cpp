#include <algorithm>
#include <cmath>
#include <cstring>

#include <tessera/core/random.h>
#include <tessera/train/data/image/codec.h>
#include <tessera/train/data/options.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/report/chart.h>
#include <tessera/train/report/events.h>
#include <tessera/train/report/html.h>
#include <tessera/train/report/run_report.h>
#include <tessera/train/report/scale.h>

#include "train/support/small_run.h"

namespace tessera::report {
namespace {

namespace fs = std::filesystem;
using test::contains;
using test::SmallRun;
using test::succeeded;

constexpr char hostile[] = "<script>\"&'\x1b";
constexpr char hostile_as_text[] = "&#60;script&#62;&#34;&#38;&#39;\ufffd";

std::string page_of(const SmallRun& run) { return test::read_file(run.output() / "report.html"); }

std::string between(const std::string& whole, const std::string& first, const std::string& last) {
  require(contains(whole, first), "there is no '{}'", first);
  const size_t begin = whole.find(first) + first.size();
  return whole.substr(begin, whole.find(last, begin) - begin);
}

int64_t count(const std::string& whole, const std::string& part) {
  int64_t found = 0;
  for (size_t at = whole.find(part); at != std::string::npos; at = whole.find(part, at + 1)) ++found;
  return found;
}

Image noise(int64_t side) {
  Image image(side, side, 3);
  RandomStream random(RandomKey{});
  for (uint8_t& value : image.pixels) value = random.word();
  return image;
}

class HostileNames : public DatasetView {
 public:
  explicit HostileNames(int64_t side) : DatasetView(open_synthetic({.noise = 1}, {.data = {.size = {side}}})) {}
  std::string class_name(int64_t) const override { return hostile; }
};

TEST(Report, ShowsARunFromItsStartToItsEnd) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"eval.every=4"})));
  const std::string page = page_of(run);
  for (const char* part : {"<h1>run</h1>", ">finished<", "70 samples in 6 classes", "<h3>Learning rate</h3>",
                           "<h3>Samples per second</h3>", "<h3>Data wait", "<b>  momentum:</b> 0.9"}) {
    EXPECT_TRUE(contains(page, part));
  }
  EXPECT_TRUE(contains(page, "<b>" + rounded(run.logged("loss").back()) + "</b>"));
  EXPECT_EQ(count(between(between(page, "<h3>loss", "</figure>"), "<polyline", "/>"), ","), 12);
  EXPECT_EQ(count(between(between(page, "<h3>top1", "</figure>"), R"(<g class="c1"><polyline)", "/>"), ","), 3);
  EXPECT_EQ(count(page, "<img"), 24);
  EXPECT_EQ(count(page, "src="), count(page, R"(src="data:)"));
  for (const char* part : {"href", "<script", "refresh"}) EXPECT_FALSE(contains(page, part));
}

TEST(Report, AfterAResumeIsThatOfAnUnbrokenRun) {
  const std::vector<std::string> gaze{"task={type: gaze, patch: 2, glimpses: 2, width: 8}", "eval.every=4",
                                      "train.checkpoint_every=1", "train.keep_checkpoints=12"};
  const SmallRun run;
  const auto train_to = [&](int64_t step) {
    std::vector<std::string> overrides = gaze;
    overrides.push_back(text("train.stop_at={}", step));
    EXPECT_TRUE(succeeded(run.train(overrides)));
    return page_of(run);
  };
  const auto learning = [](const std::string& page) { return between(page, "<h2>Learning", "<h2>"); };
  const auto drawn = [](const std::string& page) { return between(page, "<h2>Evaluation", "<h2>"); };
  const std::string unbroken = train_to(12);
  EXPECT_TRUE(contains(drawn(unbroken), R"(<img alt="gaze")"));

  for (int64_t step = 6; step <= 12; ++step) fs::remove_all(run.checkpoint(step));
  const std::string rewound = train_to(5);
  EXPECT_TRUE(contains(rewound, ">stopped<"));
  EXPECT_EQ(count(between(learning(rewound), "<polyline", "/>"), ","), 5);
  EXPECT_FALSE(contains(rewound, "<h2>Evaluation"));

  const std::string at_eight = drawn(train_to(9));
  EXPECT_EQ(drawn(train_to(10)), at_eight);
  const std::string resumed = train_to(12);
  EXPECT_EQ(learning(resumed), learning(unbroken));
  EXPECT_EQ(drawn(resumed), drawn(unbroken));
}

TEST(Report, ListsManyFiguresInATableAndDrawsNoLineThroughOnePoint) {
  const test::TemporaryFolder scratch;
  const RunPaths paths{scratch.path()};
  Report report(paths, {}, "", HostileNames(2), 0);
  report.add({1, Split::eval, {{"a/auc", 0.1}}});
  report.add({2, Split::eval, {{"a/auc", 0.5}, {"a/map", 0.25}, {"<b>/map", 1}, {"auc", 0}, {"map", 0.75}}});
  report.write();
  const std::string page = test::read_file(paths.report());
  EXPECT_TRUE(contains(page, "<th><bdi>auc</bdi><th><bdi>map</bdi><th>Step"));
  EXPECT_TRUE(contains(page, "<bdi>&#60;b&#62;</bdi><td><td>1.0000<td><small>2<"));
  EXPECT_TRUE(contains(page, "<bdi>a</bdi><td>0.5000<td>0.2500"));
  EXPECT_TRUE(contains(page, "<bdi>eval</bdi><td>0.0000<td>0.7500"));
  EXPECT_TRUE(contains(page, "<h3>auc"));
  EXPECT_FALSE(contains(page, "<h3>map"));
}

TEST(Report, LeavesOutAFigureUntilItSaysSomething) {
  const test::TemporaryFolder scratch;
  const RunPaths paths{scratch.path()};
  Report report(paths, {}, "", HostileNames(2), 0);
  const auto page_after = [&](const MetricsRecord& record) {
    report.add(record);
    report.write();
    return test::read_file(paths.report());
  };
  const std::string first = page_after({1, Split::eval, {{"top1", 0}, {"map", NAN}, {"a/unmatched_queries", 0}}});
  EXPECT_TRUE(contains(first, "<bdi>top1</bdi></small><b>0</b>"));
  EXPECT_FALSE(contains(first, "<bdi>map"));
  EXPECT_FALSE(contains(first, "unmatched_queries"));

  const Metrics later{{"map", 0.5}, {"a/map", 1}, {"a/auc", 1}, {"a/unmatched_queries", 6}};
  EXPECT_TRUE(contains(page_after({2, Split::eval, later}), "<bdi>a</bdi><td>1.0000<td>1.0000<td><td>6<td>"));
  EXPECT_TRUE(contains(page_after({3, Split::eval, {{"a/unmatched_queries", 0}}}), "<td><td>0<td><small>3"));
}

TEST(Report, SaysWhyARunFailed) {
  const SmallRun run;
  ASSERT_EQ(run.train({"optimizer.lr=1e38", "train.clip_norm=0"}).status, 1);
  EXPECT_TRUE(contains(between(page_of(run), "error failed", "</p>"), "is not finite at step"));
}

TEST(Report, ThatCannotBeWrittenCostsOneWarning) {
  const SmallRun run;
  fs::create_directories(run.output() / "report.html.tessera-draft");
  const test::Outcome outcome = run.train();
  EXPECT_TRUE(succeeded(outcome));
  EXPECT_EQ(count(outcome.log, "warning: the report"), 1);
}

TEST(Report, StaysUnderTwoMegabytesAndKeepsNamesAsText) {
  const test::TemporaryFolder scratch;
  const RunPaths paths{scratch.path() / hostile};
  fs::create_directory(paths.folder);
  std::string config;
  while (config.size() < 1'000'000) config += text("{0}: {0}\n", hostile);
  Report report(paths, {.facts = {{"Data", hostile}}, .total_steps = 1'000'000, .error = hostile}, config,
                HostileNames(128), 0);

  RandomStream random(RandomKey{});
  Curve scribble{hostile};
  for (int64_t step = 1000; step <= 1'000'000; step += 1000) {
    Metrics values{{"loss", random.word()}, {"lr", 0.1}, {"samples_per_s", 1}, {"data_wait", 0}};
    for (int name = 0; name < 40; ++name) values[text("{0}/{0}{1}", hostile, name)] = random.word();
    report.add({step, Split::train, values});
    report.add({step, Split::eval, {{text("{0}/{0}", hostile), 1}}});
    for (auto* axis : {&scribble.x, &scribble.y}) axis->insert(axis->end(), {1.0 * random.word(), 1.0 * random.word()});
  }
  report.show({std::vector(15, Plot{hostile, {hostile}, {hostile}, {scribble}}), {{"noise", hostile, noise(500)}}});
  report.write();

  const std::string page = test::read_file(paths.report());
  EXPECT_LT(page.size(), 2'000'000);
  EXPECT_EQ(count(page, "Charts that do not fit"), 2);
  EXPECT_EQ(count(page, "<script"), 0);
  EXPECT_EQ(count(page, text("<figcaption><bdi>{}</bdi>", hostile_as_text)), 24);
  EXPECT_EQ(read_image(paths.folder / "noise.png").pixels, noise(500).pixels);
  EXPECT_TRUE(test::throws([&] { report.show({.pictures = {{"../up", "", noise(1)}}}); }, "needs a name of letters"));
}

TEST(History, OfAMillionStepsIsShortAndKeepsASpike) {
  History history;
  for (int64_t step = 1; step <= 1'000'000; ++step) history.add(step, step == 654'321 ? 1e7 : step);
  history.add(1'000'001, std::nan(""));
  const Curve curve = history.curve("");
  EXPECT_EQ(curve.x.size(), 245);  // of 4,096 steps each
  EXPECT_EQ((std::vector{curve.x[0], curve.y[0], curve.low[0], curve.high[0]}),
            (std::vector<double>{2048.5, 2048.5, 1, 4096}));
  EXPECT_EQ(curve.high[654'321 / 4096], 1e7);
  EXPECT_EQ(history.latest(), 1'000'000);
}

TEST(Chart, HasRoundTicks) {
  const auto labels = [](const Axis& axis, const std::vector<double>& values) {
    std::string line;
    for (const Scale::Tick& tick : Scale(axis, values, 0, 1, true).ticks()) line += tick.label + ' ';
    return line;
  };
  EXPECT_EQ(labels({}, {0.31, 0.7}), "0.3 0.4 0.5 0.6 0.7 ");
  EXPECT_EQ(labels({.spans = {0}}, {999'000}), "0 200k 400k 600k 800k 1M ");
  EXPECT_EQ(labels({}, {-3, 5}), "-4 -2 0 2 4 6 ");
  EXPECT_EQ(labels({}, {1, 1}), "0.9 0.95 1 1.05 1.1 ");
  EXPECT_EQ(labels({}, {0}), "0 0.2 0.4 0.6 0.8 1 ");
  EXPECT_EQ(labels({.logarithmic = true}, {3e-4, 1}), "1e-4 1e-3 0.01 0.1 1 ");
}

TEST(Chart, LeavesOutWhatItsAxesCannotShow) {
  const Curve curve{"", {0, 0.01, 0.1, 0.5, 1}, {0.2, 0, 0.5, INFINITY, 1}};
  const std::string chart = chart_element({.x = {.logarithmic = true}, .curves = {curve, {}}});
  EXPECT_EQ(between(chart, R"(points=")", R"(")"), "48.0,198.0 217.0,104.0 386.0,10.0 ");
  EXPECT_TRUE(test::throws([] { chart_element({.curves = {{"odd", {1, 2}, {1}}}}); }, "as many values"));
}

TEST(Html, CutsLongTextBetweenCharacters) { EXPECT_EQ(escaped("aéé", 4), "aé…"); }

/// Each event of a run's files, in TensorBoard's order, without its time.
std::vector<std::string> events_in(const fs::path& folder) {
  std::vector<fs::path> files(fs::directory_iterator(folder), {});
  std::ranges::sort(files);
  std::vector<std::string> events;
  for (const fs::path& file : files) {
    if (!contains(file.filename(), "tfevents")) continue;
    const std::string bytes = test::read_file(file);
    for (size_t at = 0, size = 0; at < bytes.size(); at += size + 16) {
      std::memcpy(&size, &bytes[at], sizeof size);
      events.push_back(bytes.substr(at + 21, size - 9));
    }
  }
  return events;
}

// The bytes are those that TensorBoard's own classes write.
TEST(Events, AreEncodedAsTensorBoardDoes) {
  using namespace std::string_literals;
  const test::TemporaryFolder scratch;
  EventFile(scratch.path(), 7).add({300, Split::eval, {{"top1", 0.5}}});
  EXPECT_EQ(events_in(scratch.path()), (std::vector{"\x10\0\x1a\rbrain.Event:2"s, "\x10\x07:\x02\x08\x01"s,
                                                    "\x10\xac\x02*\x12\n\x10\n\teval/top1\x15\0\0\0?"s}));
  EXPECT_EQ(test::read_file(*fs::directory_iterator(scratch.path())).substr(0, 12),
            "\x1a\0\0\0\0\0\0\0\x12\x9b\xd8\x2d"s);
}

TEST(Events, OfAResumedRunReplaceThoseOfTheStepsThatItRepeats) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.log_every=4", "train.checkpoint_every=6"})));
  fs::remove_all(run.checkpoint(12));
  ASSERT_TRUE(succeeded(run.train({"train.log_every=4"})));
  ASSERT_TRUE(succeeded(run.train()));

  std::string story;
  for (const std::string& event : events_in(run.output())) {
    if (contains(event, "brain.Event")) continue;
    const char* kind = contains(event, "train/loss") ? "train" : contains(event, "eval/top1") ? "eval" : "START";
    story += text("{} {} ", kind, static_cast<int>(event[1]));
  }
  EXPECT_EQ(story,
            "START 1 train 4 train 8 train 12 eval 12 START 7 train 8 train 12 eval 12 START 12 train 12 eval 12 ");
}

}  // namespace
}  // namespace tessera::report
