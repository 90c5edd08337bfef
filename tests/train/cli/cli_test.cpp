#include <algorithm>

#include "train/support/small_run.h"

namespace tessera {
namespace {

using test::contains;
using test::failed;
using test::run_command;
using test::SmallRun;
using test::succeeded;

TEST(Cli, BadUsageExitsWithTwo) {
  EXPECT_TRUE(failed(run_command({}), 2, "name a command: train, check, eval"));
  EXPECT_TRUE(failed(run_command({"trian"}), 2, "unknown command 'trian'. Did you mean 'train'?"));
  EXPECT_TRUE(failed(run_command({"train"}), 2, "CONFIG is required"));
  EXPECT_TRUE(failed(run_command({"train", "a.yaml", "--fast"}), 2, "--fast"));
  EXPECT_TRUE(failed(run_command({"train", "absent.yaml"}), 2, "cannot open the config 'absent.yaml'"));
  EXPECT_TRUE(failed(run_command({"eval", "absent"}), 2, "'absent' is not a run folder"));
  EXPECT_TRUE(failed(run_command({"eval", "absent", "--checkpoint", "first"}), 2, "must be 'best', 'last' or a step"));
}

TEST(Cli, TheHelpHasAnExampleOfEachCommand) {
  const std::string overview = run_command({"--help"}).output;
  for (const std::string name : {"train", "check", "eval", "embed", "predict", "export", "reference"}) {
    EXPECT_TRUE(contains(overview, text("\n  tessera {} ", name)));
    EXPECT_TRUE(contains(run_command({name, "--help"}).output, text("Example:\n  tessera {} ", name)));
  }
}

TEST(Cli, TheReferenceIsFilteredByWords) {
  const std::string margins = run_command({"reference", "MARGIN"}).output;
  EXPECT_TRUE(contains(margins, "## `head` of type `arcface`\n\n| Key |"));
  EXPECT_TRUE(contains(margins, "| `margin` |"));
  EXPECT_FALSE(contains(margins, "| `seed` |"));
  EXPECT_TRUE(contains(run_command({"reference", "train.epochs"}).output, "| `epochs` |"));
  const std::string with_both = run_command({"reference", "margin", "cosface"}).output;
  EXPECT_TRUE(contains(with_both, "| `cos_margin` |"));
  EXPECT_FALSE(contains(with_both, "| `monotonic` |"));
  EXPECT_TRUE(failed(run_command({"reference", "zebra"}), 2, "no config key mentions zebra"));

  const std::string all = run_command({"reference"}).output;
  EXPECT_LT(all.find("## `head`"), all.find("## `task`"));
}

TEST(Cli, CountsAreIntegersAndProgressLeavesOutZeros) {
  EXPECT_EQ(to_json({3, Split::eval, {{"a/unmatched_queries", 6}, {"map", 1}}}),
            R"({"step":3,"split":"eval","a/unmatched_queries":6,"map":1.0})");
  EXPECT_EQ(to_string(Metrics{{"a/unmatched_queries", 0}, {"b/unmatched_queries", 2}, {"map", 0}}),
            "b/unmatched_queries 2  map 0.0000");
}

TEST(Cli, PrintsHelpAndItsVersion) {
  const test::Outcome help = run_command({"train", "--help"});
  EXPECT_TRUE(succeeded(help));
  EXPECT_TRUE(contains(help.output, "KEY=VALUE"));
  EXPECT_TRUE(contains(run_command({"--version"}).output, "tessera 0."));
  const std::string version = run_command({"--version"}).output;
  EXPECT_EQ(version.find("MPI") < version.find("Without"), TESSERA_WITH_MPI != 0);
  EXPECT_EQ(version.find("CUDA") < version.find("Without"), TESSERA_WITH_CUDA != 0);
}

TEST(Cli, RunsAProgramsOwnCommands) {
  int64_t count = 0;
  const Command counter{"count", "Counts.", [&](CommandLine& line) {
                          line.option("--to", "N", count, "Where to stop");
                          line.on_run([&] { require(count < 10, "{} is too far", count); });
                        }};
  EXPECT_TRUE(succeeded(run_command({"count", "--to", "3"}, {}, {counter})));
  EXPECT_EQ(count, 3);
  EXPECT_TRUE(failed(run_command({"count", "--to", "11"}, {}, {counter}), 1, "11 is too far"));
}

TEST(Cli, ABadConfigGivesOneLineAndNoRunFolder) {
  const SmallRun run;
  const std::pair<std::string, std::string> faults[] = {
      {"head: {margn: 0.5}", "own.yaml:2: unknown key 'head.margn'. Did you mean 'head.margin'?"},
      {"train: {epochs: many}", "own.yaml:2: train.epochs: needs an integer, but has 'many'"},
      {"optimizer: {momentum: 1.5}", "own.yaml:2: optimizer.momentum: is 1.5, but must be in [0, 1)"},
      {"optimizer: {momentum: 0, nesterov: true}", "own.yaml:2: optimizer.nesterov: needs optimizer.momentum above 0"},
      {"model: {depths: [1]}", "own.yaml:2: model.depths: is [1] and model.widths is [8, 8]"},
      {"data: {train: {type: folder, path: absent}}", "own.yaml:2: data.train.path: "},
      {"data: {train: {type: folder}}", "own.yaml:2: missing key 'data.train.path'"},
      {"data: {batch_size: 71}", "has 70 samples, fewer than one batch of 71. Lower data.batch_size."},
  };
  for (const auto& [yaml, message] : faults) {
    const test::Outcome outcome = run_command({"train", run.scratch().write("own.yaml", "base: small.yaml\n" + yaml)});
    EXPECT_TRUE(failed(outcome, 2, message));
    EXPECT_EQ(std::ranges::count(outcome.log, '\n'), 1) << outcome.log;
    EXPECT_FALSE(std::filesystem::exists(run.output()));
  }
}

TEST(Cli, RefusesWhatTheTaskCannotDoBeforeTraining) {
  const SmallRun run;
  EXPECT_TRUE(failed(run.train({"eval.metrics=recall_at1"}), 2, "Did you mean 'recall_at_1'?"));
  EXPECT_TRUE(failed(run.train({"eval.metrics=top1", "data.eval.classes=7"}), 2,
                     "also has '6'. Use eval.metrics=recall_at_1."));
  EXPECT_TRUE(failed(run.train({"optimizer.groups={match: backbone.*}"}), 2, "'backbone.*' matches no parameter"));
  EXPECT_TRUE(failed(run.train({"data.batch_size=1"}), 2, "data.batch_size must be at least 2"));
  EXPECT_FALSE(std::filesystem::exists(run.output() / "metrics.jsonl"));
}

TEST(Cli, NamesAnUnreadableImage) {
  const SmallRun run;
  const std::string images = "data.train=" + run.write_images("images", {"cat", "dog"});
  run.scratch().write("images/dog/3.pgm", "P5 8 8 255\nshort");
  EXPECT_TRUE(failed(run.train({images, "data.eval=null"}), 2, "images/dog/3.pgm"));
}

TEST(Cli, EvalKnowsClassesByNameWithoutTheTrainingSet) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"data.train=" + run.write_images("train", {"ant", "bee", "cat"}), "data.eval=null",
                                   "train.steps=40", "model.dropout=0"})));
  std::filesystem::remove_all(run.scratch().path() / "train");

  EXPECT_TRUE(failed(run.eval(), 2, "the run has no data.eval"));
  const std::string cats = "data.eval=" + run.write_images("cats", {"cat"});
  EXPECT_EQ(test::json_number(run.eval({cats}).output, "top1"), 1);
  EXPECT_TRUE(contains(run.eval({"data.eval=" + run.write_images("new", {"dog", "elk"})}).output, "recall_at_1"));
  EXPECT_TRUE(failed(run.eval({cats, "data.size=12"}), 2, "the run was trained on [1, 8, 8]"));
  EXPECT_TRUE(failed(run.eval({cats, "model.embedding=8"}), 2, "has the shape"));
  EXPECT_TRUE(failed(run.eval({cats, "--checkpoint", "7"}), 2, "no checkpoint of step 7; the saved steps are [40]"));
}

TEST(Cli, RefusesToResumeOnOtherImages) {
  const SmallRun run;
  const std::string first = "data.train=" + run.write_images("first", {"ant", "bee"});
  ASSERT_TRUE(succeeded(run.train({first, "data.eval=null", "train.stop_at=1"})));
  EXPECT_TRUE(failed(run.train({"data.train=" + run.write_images("renamed", {"ant", "cat"}), "data.eval=null"}), 2,
                     "as many samples, but not the same ones"));
  EXPECT_TRUE(failed(run.train({"data.train=" + run.write_images("more", {"ant", "bee", "cat"}), "data.eval=null"}), 2,
                     "24 samples in 3 classes, not 16 in 2"));
  EXPECT_TRUE(succeeded(run.train({"data.train=" + run.write_images("moved", {"ant", "bee"}), "data.eval=null"})));
}

TEST(Cli, CheckSpeaksOnlyOfClassesThatThereAre) {
  const SmallRun run;
  const test::Outcome gaze = run_command({"check", run.config(), "task={type: gaze, patch: 2, glimpses: 2, width: 8}"});
  ASSERT_TRUE(succeeded(gaze));
  EXPECT_TRUE(contains(gaze.output, " parameters, in float32 on the CPU\n"));
  EXPECT_FALSE(contains(gaze.output, "class rows"));

  run.write_images("faces", {"al", "bo"});
  std::string lines;
  for (int pair = 0; pair < 5; ++pair) lines += "al/0.pgm al/1.pgm 1\nal/0.pgm bo/0.pgm 0\n";
  const std::string pairs = text("data.eval={{type: pairs, path: {}}}", run.scratch().write("faces/pairs.txt", lines));
  EXPECT_TRUE(contains(run_command({"check", run.config(), pairs}).output, "data.eval: 3 samples, from "));
}

}  // namespace
}  // namespace tessera
