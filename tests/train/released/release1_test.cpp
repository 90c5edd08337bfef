// What release 0.1.0 stored and accepted. The files of tests/golden/release1 stand for those that users have, and are
// never made anew.
#include <algorithm>
#include <sstream>

#include <tessera/train/recipe/run_config.h>

#include "train/support/job.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

fs::path kept(const std::string& name) { return source_path("tests/golden/release1") / name; }

Words split(const std::string& whole, char separator) {
  Words parts;
  std::istringstream stream(whole);
  for (std::string part; std::getline(stream, part, separator);) parts.push_back(part);
  return parts;
}

/// A copy of a run that was stopped after its checkpoint of step 6, with the figures that it went on to.
class HalfDoneRun {
 public:
  explicit HalfDoneRun(const std::string& name) {
    fs::copy(kept(name), run.output(), fs::copy_options::recursive);
    drop_records_after(run.output() / "metrics.jsonl", 12, Split::eval, [&](const MetricsRecord& record) {
      if (record.split == Split::eval && record.step == 6) scores = record.values;
    });
    losses = run.logged("loss");
  }

  Words resuming(const std::string& config) const {
    return {"train", run.output() / config, text("output={}", run.output())};
  }

  void expect_same_end(const Outcome& resumed) const {
    ASSERT_TRUE(succeeded(resumed));
    EXPECT_TRUE(contains(resumed.log, "Resuming from step 6"));
    ASSERT_EQ(losses.size(), 12);
    EXPECT_TRUE(close(doubles(run.logged("loss")), doubles(losses), 1e-4));
  }

  SmallRun run;
  Metrics scores;
  std::vector<double> losses;
};

using Release1Run = ::testing::TestWithParam<std::string>;
INSTANTIATE_TEST_SUITE_P(Of, Release1Run, ::testing::Values("sampled", "deep_ten", "router", "gaze"),
                         [](const auto& run) { return run.param; });

TEST_P(Release1Run, ScoresTheSame) {
  const HalfDoneRun old(GetParam());
  const Outcome evaluation = old.run.eval();
  ASSERT_TRUE(succeeded(evaluation));
  ASSERT_FALSE(old.scores.empty());
  for (const auto& [name, score] : old.scores) EXPECT_NEAR(json_number(evaluation.output, name), score, 1e-5) << name;
}

// The recipe leaves keys to their defaults, so this also holds those.
TEST_P(Release1Run, ResumesWithTheSameLosses) {
  const bool on_two_ranks = GetParam() == "sampled";
  if (on_two_ranks) {
    SKIP_WITHOUT_MPI();
  }
  for (const std::string config : {"recipe.yaml", "config.yaml"}) {
    const HalfDoneRun old(GetParam());
    const Words command = Words{this_program().parent_path() / "tessera"} + old.resuming(config);
    old.expect_same_end(on_two_ranks ? Job(2, command).finish() : run_command(old.resuming(config)));
  }
}

TEST(Release1, ARunOfTwoRanksGoesOnAlone) {
  const HalfDoneRun old("sampled");
  const Outcome resumed = run_command(old.resuming("recipe.yaml"));
  ASSERT_TRUE(succeeded(resumed));
  EXPECT_TRUE(contains(resumed.log, "Resuming from step 6"));
  EXPECT_EQ(old.run.saved_steps(), (std::vector<int64_t>{6, 12}));
}

void expect_same_predictions(const Outcome& outcome, const std::string& kept_csv) {
  ASSERT_TRUE(succeeded(outcome));
  const Words rows = split(outcome.output, '\n');
  const Words expected = split(read_file(kept(kept_csv)), '\n');
  ASSERT_EQ(rows.size(), expected.size());
  EXPECT_EQ(rows[0], expected[0]);
  for (size_t row = 1; row < rows.size(); ++row) {
    Words cells = split(rows[row], ',');
    const Words old = split(expected[row], ',');
    EXPECT_NEAR(std::stod(cells.at(3)), std::stod(old[3]), 1e-5);
    cells[0] = old[0];  // the query's path, which is absolute here
    cells[3] = old[3];
    EXPECT_EQ(cells, old);
  }
}

TEST(Release1, ItsGalleryAndItsClassesGiveTheSamePredictions) {
  const Words predict{"predict", kept("sampled"), kept("photos/new")};
  expect_same_predictions(run_command(predict + Words{"--gallery", kept("gallery.npy")}), "matches.csv");
  expect_same_predictions(run_command(predict), "classes.csv");
}

/// The type and the default of each key of a reference page, by its section, its section's type and its name.
std::map<std::string, Words> keys_in(const std::string& page) {
  std::map<std::string, Words> keys;
  std::string section;
  std::string type;
  for (const std::string& line : split(page, '\n')) {
    if (line.starts_with("## ")) std::tie(section, type) = std::pair(line, "");
    if (line.starts_with("### ")) type = line;
    if (!line.starts_with("| `")) continue;
    const Words cells = split(line, '|');
    keys[section + type + cells.at(1)] = {cells.at(2), cells.at(3)};
  }
  return keys;
}

TEST(Release1, EveryConfigKeyKeepsItsValuesAndItsDefault) {
  const std::map<std::string, Words> old = keys_in(read_file(kept("reference.txt")));
  const std::map<std::string, Words> now = keys_in(config_reference());
  ASSERT_GT(old.size(), 150);
  for (const auto& [key, described] : old) {
    ASSERT_TRUE(now.contains(key)) << key;
    EXPECT_EQ(now.at(key)[1], described[1]) << key;
    const Words accepted = split(now.at(key)[0], ' ');  // which may have gained choices
    for (const std::string& word : split(described[0], ' ')) {
      const std::string bare = word.substr(0, word.find(','));
      EXPECT_GT(std::ranges::count(accepted, bare) + std::ranges::count(accepted, bare + ','), 0) << key << word;
    }
  }
}

TEST(Release1, EveryFlagIsAccepted) {
  const TemporaryFolder scratch;
  const std::string run = kept("sampled");
  const std::string photos = kept("photos/known");
  const auto out = [&](const char* name) { return (scratch.path() / name).string(); };
  const std::vector<Words> commands{
      {"--version"},
      {"--help"},
      {"reference"},
      {"check", kept("sampled/recipe.yaml"), "--quick", "output=" + out("run")},
      {"eval", run, "--checkpoint", "last", "eval.flip=true"},
      {"embed", run, photos, "-o", out("short.npy"), "--flip", "--checkpoint", "6"},
      {"embed", run, photos, "--output", out("long.npy")},
      {"predict", run, photos, "-k", "2", "--flip", "--checkpoint", "last"},
      {"predict", run, photos, "--top", "2", "--gallery", photos},
      {"export", run, "-o", out("short.safetensors"), "--classes", "--checkpoint", "6"},
      {"export", run, "--output", out("long.safetensors"), "--unnormalized"},
  };
  for (const Words& command : commands) EXPECT_TRUE(succeeded(run_command(command))) << command.back();
}

}  // namespace
}  // namespace tessera::test
