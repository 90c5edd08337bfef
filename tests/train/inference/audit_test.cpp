#include <algorithm>

#include <tessera/ops/ops.h>
#include <tessera/train/inference/audit/audit.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// Trained on four classes, of which "a" has a copy of an image of "<b>".
struct NoisyRun : SmallRun {
  explicit NoisyRun(const Words& overrides = {}, Device device = Device::cpu()) : SmallRun(device) {
    const std::string set = write_images("set", {"a", "<b>", "c", "e"});
    std::string marked = read_file(folder / "<b>/3.pgm");  // or only rounding would tell it from its neighbours
    marked.back() = 60;
    scratch().write(folder / "<b>/3.pgm", marked);
    fs::copy(folder / "<b>/3.pgm", folder / "a/stray.pgm");
    EXPECT_TRUE(succeeded(train(Words{"data.train=" + set, "data.train.augment.shift=0", "data.eval=null",
                                      "train.epochs=15", "precision=fp32"} +
                                overrides)));
  }

  Outcome audit(const Words& words = {}) const { return run_command(Words{"audit", output()} + words); }

  fs::path folder = scratch().path() / "set";
};

TESSERA_DEVICE_SUITE(Auditing);

TEST_P(Auditing, ScoresEachLabelAsPredictDoes) {
  for (const char* head : {"head.sub_centers=2", "head={type: fc}", "head.storage=bfloat16"}) {
    SCOPED_TRACE(head);
    const NoisyRun run({head}, device());
    const SavedRun saved(run.output(), {.overrides = {"eval.batch_size=7", "data.train.augment.shift=3"}});
    const Audit found = audit(saved);
    ASSERT_EQ(found.labels.size(), 33);
    EXPECT_TRUE(std::ranges::is_sorted(found.labels, {}, &Audit::Verdict::lead));
    EXPECT_EQ(found.name_of(found.labels.front().sample), run.folder / "a/stray.pgm");
    for (const Audit::Verdict& one : found.labels) {
      const TopK all =
          saved.classify(saved.embed({saved.read_image(found.name_of(one.sample))}, {.normalize = false}), 4);
      const std::vector<int64_t> classes = all.indices.to_vector<int64_t>();
      const std::vector<double> scores = all.values.to_vector<double>();
      EXPECT_EQ(one.best_class, classes[0]);
      EXPECT_NEAR(one.best_score, scores[0], 1e-4);
      EXPECT_NEAR(one.label_score, scores[std::ranges::find(classes, one.label) - classes.begin()], 1e-4);
    }
  }
}

TEST(Audit, PrintsEachListAndShowsThemOnAPage) {
  const NoisyRun run;
  const std::string stray = run.folder / "a/stray.pgm";
  const Outcome labels = run.audit();
  EXPECT_TRUE(labels.output.starts_with("file,label,label_score,best_class,best_score\n" + stray + ",a,"));
  EXPECT_EQ(std::ranges::count(labels.output, '\n'), 1 + 33);
  EXPECT_EQ(run.audit({"--duplicates", "--top", "1"}).output,
            text("file,label,other_file,other_label,score\n{},<b>,{},a,1.000000\n", run.folder / "<b>/3.pgm", stray));

  run.write_images("set", {"k"});  // which draws the pictures of "c" again
  EXPECT_TRUE(run.audit({"--classes"}).output.starts_with("class,other_class,score\nc,k,1.0000"));
  const std::string path = run.scratch().path() / "pages/audit.html";
  const Outcome shown = run.audit({"--classes", "--duplicates", "-o", path});
  ASSERT_TRUE(succeeded(shown));
  EXPECT_TRUE(contains(shown.log, "8 of 41 samples are left out"));
  const std::string page = read_file(path);
  for (const char* part :
       {"for 1 of the 33 samples", "stray.pgm", "&#60;b&#62;", "look like one", "Near-dup", "<img"}) {
    EXPECT_TRUE(contains(page, part));
  }
  EXPECT_FALSE(contains(page, "<b>"));

  EXPECT_TRUE(failed(run.audit({"--classes", "--duplicates"}), 2, "a CSV holds one list"));
  EXPECT_TRUE(failed(run.audit({"-o", path + ".csv"}), 2, "must end in .html"));
  EXPECT_TRUE(failed(run.audit({"-o", path, "--top", "5000"}), 2, "at most 1000 rows"));
  run.scratch().write(stray, "broken");
  EXPECT_TRUE(failed(run.audit({"-o", path}), 2, "stray.pgm"));
  EXPECT_EQ(read_file(path), page);
  EXPECT_FALSE(contains(run.audit({"data.on_error=skip"}).output, "stray"));
}

TEST(Audit, LeavesOutWhatWasHeldOutAndNumbersSamplesWithoutFiles) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"data.eval={split: 0.2}", "train.steps=1"})));
  const Audit found = audit(SavedRun(run.output()));
  EXPECT_EQ(found.labels.size(), 56);
  EXPECT_TRUE(found.name_of(3).ends_with(":3"));
}

}  // namespace
}  // namespace tessera::test
