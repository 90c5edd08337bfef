#include <tessera/train/inference/embedding_files.h>

#include "train/support/pictures.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

class SavedEmbeddings : public ::testing::Test {
 protected:
  void SetUp() override { ASSERT_TRUE(succeeded(run.train({"train.steps=2", "train.checkpoint_every=1"}))); }

  std::string embedded(const std::string& name, const Words& words) const {
    const std::string npy = run.scratch().path() / (name + ".npy");
    EXPECT_TRUE(succeeded(run_command(Words{"embed", run.output(), "-o", npy} + words)));
    return npy;
  }
  Outcome predict(const Words& words) const { return run_command(Words{"predict", run.output()} + words); }
  Outcome search(const std::string& gallery, const Words& words = {}) const {
    return predict(Words{queries.file(0), "--gallery", gallery} + words);
  }

  SmallRun run;
  Pictures queries{run, "queries", {"bee", "cat", "elk"}};
  Pictures pictures{run, "all", {"ant", "bee", "cat"}};
};

/// Without the column of scores, whose last digit may differ.
std::string rankings(const Outcome& outcome) {
  EXPECT_TRUE(succeeded(outcome));
  std::string kept;
  for (int column = 0; const char letter : outcome.output) {
    column = letter == '\n' ? 0 : column + (letter == ',' ? 1 : 0);
    if (column != 3) kept += letter;
  }
  return kept;
}

TEST_F(SavedEmbeddings, OfOtherWeightsOrPreprocessingAreRefused) {
  const std::string gallery = embedded("gallery", {pictures.folder});
  const Outcome sound = search(gallery, {"precision=fp64", "data.size=[8, 8]", "model.dropout=0", "data.batch_size=2"});
  ASSERT_TRUE(succeeded(sound));
  EXPECT_FALSE(contains(sound.log, "gallery.npy"));
  EXPECT_TRUE(
      failed(search(gallery, {"--checkpoint", "1"}), 2, "at step 1. Embed its images again, or use --checkpoint 2"));
  EXPECT_TRUE(failed(search(gallery, {"data.mean=0.25"}), 2, "it was made with data.mean 0.5, and not 0.25"));
  EXPECT_TRUE(failed(search(gallery, {"data.fit=pad"}), 2, "data.fit stretch, and not pad"));
  EXPECT_TRUE(
      failed(search(gallery, {"data.scaled_decoding=always"}), 2, "data.scaled_decoding never, and not always"));
  EXPECT_TRUE(succeeded(search(gallery, {"data.scaled_decoding=never"})));
  EXPECT_TRUE(contains(search(gallery, {"--flip"}).log, "was made without --flip"));

  const std::string earlier = embedded("earlier", {queries.folder, "--checkpoint", "1"});
  for (const Outcome& outcome : {predict({earlier}), run_command({"predict", earlier, "--gallery", gallery}),
                                 run_command({"eval", earlier, "--gallery", gallery})}) {
    EXPECT_TRUE(failed(outcome, 2, "whose weights are not those of"));
  }
  fs::rename(run.output(), run.scratch().path() / "moved");
  EXPECT_TRUE(
      succeeded(run_command({"predict", run.scratch().path() / "moved", queries.file(0), "--gallery", gallery})));
}

TEST_F(SavedEmbeddings, WithoutTheirRecordOpenWithANote) {
  const std::string gallery = embedded("gallery", {pictures.folder});
  const std::string expected = search(gallery).output;
  const std::string record = read_file(record_path_of(gallery));
  for (const std::string& damaged : {record.substr(0, 40), std::string("[]"), std::string()}) {
    run.scratch().write(record_path_of(gallery), damaged);
    EXPECT_TRUE(failed(search(gallery), 2, "gallery.tessera.json: the record is damaged"));
  }
  fs::remove(record_path_of(gallery));
  const Outcome unrecorded = search(gallery);
  EXPECT_EQ(unrecorded.output, expected);
  EXPECT_TRUE(contains(unrecorded.log, "has no record of what made it"));

  fs::copy(record_path_of(embedded("other", {queries.folder})), record_path_of(gallery));
  EXPECT_TRUE(contains(search(gallery).log, "so that record is not used"));
}

TEST_F(SavedEmbeddings, WarnOfNamesThatHaveChanged) {
  const std::string gallery = embedded("gallery", {pictures.folder});
  const std::string names = read_file(names_path_of(gallery));
  const size_t second = names.find('\n') + 1;
  run.scratch().write(names_path_of(gallery),
                      "\xEF\xBB\xBF" + names.substr(0, second - 1) + "\r\n" + names.substr(second));
  EXPECT_FALSE(contains(search(gallery).log, "warning"));
  run.scratch().write(names_path_of(gallery), names.substr(second) + names.substr(0, second));
  EXPECT_TRUE(contains(search(gallery).log, "gallery.txt has changed"));
}

TEST_F(SavedEmbeddings, KeepTheWholeNamesOfNestedClasses) {
  const Pictures asked(run, "asked", {"women/a", "women/b"});
  const Pictures shop(run, "shop", {"men/a", "women/a", "women/b"});
  const Outcome saved = run_command(
      {"eval", embedded("asked", {asked.folder}), "--gallery", embedded("shop", {shop.folder}), "eval.metrics=map"});
  ASSERT_TRUE(succeeded(saved));
  const Outcome direct = run.eval({"data.eval=" + asked.set(), "data.eval.gallery=" + shop.set(), "eval.metrics=map"});
  EXPECT_EQ(json_number(saved.output, "map"), json_number(direct.output, "map"));
}

TEST_F(SavedEmbeddings, ThatWouldOverflowAreRefused) {
  const fs::path npy = run.scratch().path() / "huge.npy";
  EmbeddingWriter writer(npy, 2);
  writer.append(full({2, 2}, 1e25), {{"a/1.jpg"}, {"b/2.jpg"}});
  writer.finish();
  EXPECT_TRUE(failed(run_command({"eval", npy}), 2, "values beyond 1e15"));
}

TEST_F(SavedEmbeddings, KeepAListsLabels) {
  const Words& names = pictures.names;
  const std::string list = run.scratch().write(
      "all/one_each.csv", text("path,sku,shelf\n{},A-1,x\n{},B-2,x\n{},C-3,x\n", names[0], names[4], names[8]));
  const Outcome direct = search(list, {"list.label_column=sku"});
  EXPECT_TRUE(contains(direct.output, ",B-2,"));
  EXPECT_FALSE(contains(direct.log, "class of its own"));
  EXPECT_EQ(rankings(search(embedded("gallery", {list, "list.label_column=sku"}))), rankings(direct));
  EXPECT_TRUE(
      failed(run_command({"embed", run.output(), list, "list.label_column=ean", "-o", list + ".npy"}), 2, "is 'ean'"));
}

TEST_F(SavedEmbeddings, AreQueriesAndAreEvaluatedWithNoModel) {
  const std::string asked = embedded("asked", {queries.folder});
  const std::string gallery = embedded("gallery", {pictures.folder});
  EXPECT_EQ(rankings(predict({asked})), rankings(predict({queries.folder})));
  EXPECT_EQ(rankings(predict({pictures.file(0), asked, pictures.file(1)})),
            rankings(predict({pictures.file(0), queries.folder, pictures.file(1)})));
  const std::string nearest = rankings(predict({queries.folder, "--gallery", pictures.folder}));
  const std::string metrics = "eval.metrics=[recall_at_1, map, map_at_r]";
  const Words within{"data.eval=" + queries.set(), metrics};
  const std::string alone = run.eval(within).output;
  const std::string across = run.eval(within + Words{"data.eval.gallery=" + pictures.set()}).output;

  fs::remove_all(run.output());
  EXPECT_EQ(rankings(run_command({"predict", asked, "--gallery", gallery, "device=cpu"})), nearest);
  const auto figures = [](const std::string& json) { return json.substr(json.find("\"map\"")); };
  EXPECT_EQ(figures(run_command({"eval", asked, metrics}).output), figures(alone));
  EXPECT_EQ(figures(run_command({"eval", asked, "--gallery", asked, metrics}).output), figures(alone));
  EXPECT_EQ(figures(run_command({"eval", asked, "--gallery", gallery, metrics}).output), figures(across));

  EXPECT_TRUE(failed(run_command({"eval", asked, "eval.metrics=top1"}), 2, "judged by recall_at_K"));
  EXPECT_TRUE(failed(run_command({"eval", asked, "camra=file_name"}), 2, "Did you mean 'camera'?"));
  EXPECT_TRUE(failed(run_command({"eval", asked, "--gallery", pictures.folder}), 2, "there is no model to embed"));
  EXPECT_TRUE(failed(run_command({"predict", asked}), 2, "need a --gallery"));
}

TEST_F(SavedEmbeddings, OfARunOnFeaturesAreToldFromItsInputs) {
  const std::string inputs = embedded("inputs", {queries.folder});
  const SmallRun second;
  const std::string labels = second.scratch().write("labels.txt", "a\na\na\na\nb\nb\nb\nb\nc\nc\nc\nc\n");
  ASSERT_TRUE(succeeded(second.train({text("data.train={{type: features, path: {}, labels: {}}}", inputs, labels),
                                      "data.eval=null", "data.batch_size=5", "model={type: mlp, embedding: 16}"})));
  const std::string outputs = second.scratch().path() / "outputs.npy";
  ASSERT_TRUE(succeeded(run_command({"embed", second.output(), inputs, "-o", outputs})));
  const auto nearest = [&](const std::string& asked) {
    return rankings(run_command({"predict", second.output(), asked, "--gallery", outputs}));
  };
  EXPECT_EQ(nearest(outputs), nearest(inputs));
}

}  // namespace
}  // namespace tessera::test
