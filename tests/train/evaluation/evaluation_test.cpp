#include <cmath>

#include <tessera/train/evaluation/evaluator.h>
#include <tessera/train/inference/saved_run.h>
#include <tessera/train/report/figures.h>

#include "train/support/pictures.h"

namespace tessera {
namespace {

namespace fs = std::filesystem;
using test::contains;
using test::failed;
using test::json_number;
using test::Pictures;
using test::SmallRun;
using test::succeeded;
using test::Words;

/// The same pairs of `pictures` in each format, beside them.
struct PairFiles {
  PairFiles(const SmallRun& run, const Pictures& pictures) {
    std::string list;
    std::string lfw = "10\t2\n";
    std::string images;
    std::string flags;
    for (int64_t i = 0; i < 40; ++i) {
      const bool same = i % 2 == 0;
      const ImagePair& pair = pairs.emplace_back(
          ImagePair{i % 16, same ? i % 16 / 4 * 4 + (i + 1 + i / 16) % 4 : (i + 4 + i / 8) % 16, same});
      list += text("{} {} {:d}\n", pictures.names[pair.first], pictures.names[pair.second], same);
      lfw += text("{}\t{}\t{}{}\n", pictures.class_of(pair.first), pair.first % 4 + 1,
                  same ? "" : pictures.class_of(pair.second) + '\t', pair.second % 4 + 1);
      for (const int64_t image : {pair.first, pair.second}) {
        const std::string bytes = test::read_file(pictures.file(image));
        images += text("C{:c}{}", bytes.size(), bytes);
      }
      flags += same ? '\x88' : '\x89';
    }
    sets = text(
        "data.eval={{list: {{type: pairs, path: {}}}, lfw: {{type: pairs, path: {}, root: {}}}, bin: {{type: pairs, "
        "path: {}}}}}",
        run.scratch().write(pictures.folder / "list.txt", list), run.scratch().write("pairs.txt", lfw), pictures.folder,
        run.scratch().write("pairs.bin", "\x80\x03](" + images + "e](" + flags + "e\x86."));
  }

  std::vector<ImagePair> pairs;
  std::string sets;
};

TESSERA_DEVICE_SUITE(Evaluation);

TEST_P(Evaluation, VerifiesFromEachFormatDuringTrainingAndAfter) {
  const SmallRun run(device());
  const Pictures pictures(run, "faces", {"Al", "Bo", "Cy", "Di"});
  const PairFiles files(run, pictures);
  const test::Outcome trained = run.train({files.sets, "precision=fp32", "eval.flip=true", "eval.fars=[0.25, 1e-4]"});
  ASSERT_TRUE(succeeded(trained));
  fs::remove(run.checkpoint(12) / "shard-0.safetensors");
  EXPECT_EQ(run.eval().output, trained.output);

  const std::vector<ScoredPair> scored =
      score_pairs(pictures.embed(SavedRun(run.output()), {.flip = true}), files.pairs);
  const std::vector<RocPoint> curve = roc_curve(scored);
  for (const std::string set : {"list/", "lfw/", "bin/"}) {
    EXPECT_EQ(json_number(trained.output, set + "accuracy"), fold_accuracy(scored).mean);
    EXPECT_EQ(json_number(trained.output, set + "threshold"), fold_accuracy(scored).threshold);
    EXPECT_EQ(json_number(trained.output, set + "auc"), area_under(curve));
    EXPECT_EQ(json_number(trained.output, set + "tar_at_far_2.5e-1"), tar_at_far(curve, 0.25));
    EXPECT_EQ(json_number(trained.output, set + "tar_at_far_1e-4"), tar_at_far(curve, 1e-4));
  }
  EXPECT_NE(run.eval({"eval.flip=false"}).output, trained.output);
}

TEST_P(Evaluation, RetrievesWithinASetOrFromAGalleryByClassName) {
  const SmallRun run(device());
  const Pictures queries(run, "queries", {"bee", "cat", "elk"});
  const Pictures gallery(run, "gallery", {"ant", "bee", "cat"});
  ASSERT_TRUE(succeeded(run.train({"precision=fp32", "head.sample_rate=0.5"})));
  fs::remove(run.checkpoint(12) / "shard-0.safetensors");
  const SavedRun saved(run.output());
  const auto labelled = [&](const Pictures& set, const std::vector<int64_t>& labels) {
    return LabelledEmbeddings{set.embed(saved), from_values(labels)};
  };
  const LabelledEmbeddings asked = labelled(queries, {1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 3, 3});
  const RetrievalOptions options{.ks = {1, 3}, .map = true};
  const std::vector<std::string> within{"data.eval=" + queries.set(), "eval.metrics=[recall_at_1, recall_at_3, map]"};
  const std::pair<test::Outcome, Retrieval> cases[] = {
      {run.eval(within), measure_retrieval(asked, options)},
      {run.eval({within[0], within[1], "data.eval.gallery=" + gallery.set()}),
       measure_retrieval(asked, labelled(gallery, {0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2}), options)}};
  for (const auto& [outcome, expected] : cases) {
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_EQ(json_number(outcome.output, "recall_at_1"), expected.recall.at(1));
    EXPECT_EQ(json_number(outcome.output, "recall_at_3"), expected.recall.at(3));
    EXPECT_EQ(json_number(outcome.output, "map"), expected.map);
    EXPECT_EQ(json_number(outcome.output, "unmatched_queries"), expected.left_out);
  }
  EXPECT_EQ(cases[1].second.left_out, 4);
  EXPECT_TRUE(failed(run.eval(), 2, "shard-0.safetensors: cannot open it")) << "top1 does need the class rows";
}

TEST(SkippedSamples, AreCountedInAGalleryAndByEval) {
  const SmallRun run;
  const Pictures queries(run, "queries", {"bee", "cat"});
  const Pictures gallery(run, "gallery", {"ant", "bee", "cat"});
  for (const std::string& file : {queries.file(0), gallery.file(0), gallery.file(5)}) run.scratch().write(file, "");
  const test::Outcome trained =
      run.train({"data.eval=" + queries.set(), "data.eval.gallery=" + gallery.set(), "data.on_error=skip"});
  for (const test::Outcome& outcome : {trained, run.eval()}) {
    ASSERT_TRUE(succeeded(outcome));
    EXPECT_TRUE(contains(outcome.log, "Skipped 1 of the 8 samples"));
    EXPECT_TRUE(contains(outcome.log, "Skipped 2 of the 12 samples"));
  }
}

TEST(Protocols, OfferTheirCurvesAndGiveNoFigureForBrokenEmbeddings) {
  const SmallRun run;
  const PairFiles files(run, Pictures(run, "faces", {"Al", "Bo", "Cy", "Di"}));
  const std::vector<std::string> overrides{files.sets, "data.eval.seen={type: synthetic}", "data.eval.seen.samples=20",
                                           "eval.metrics=[map, verification]"};
  const RunConfig config = load_run_config(run.config(), overrides);
  const DatasetPointer training = config.open_training_set();
  const TaskContext context{config, training, config.open_evaluation_sets(*training)};
  const std::unique_ptr<Task> task = make_task(context);
  const std::vector<Metrics> sound = evaluate(*task, context.evaluation);
  EXPECT_GT(sound.back().at("seen/map"), 0);
  Figures figures;
  task->draw(figures);
  ASSERT_EQ(figures.plots.size(), 1);
  ASSERT_EQ(figures.plots[0].curves.size(), 3);
  const Curve& lfw = figures.plots[0].curves[1];
  EXPECT_EQ(lfw.name, "lfw");
  std::vector<RocPoint> points(lfw.x.size());
  for (size_t i = 0; i < points.size(); ++i) points[i] = {lfw.x[i], lfw.y[i]};
  EXPECT_EQ(area_under(points), sound[1].at("lfw/auc"));

  task->module().state().at("model.features.running_mean").fill(NAN);
  const std::vector<Metrics> broken = evaluate(*task, context.evaluation);
  EXPECT_TRUE(std::isnan(broken.back().at("seen/map")));
  EXPECT_TRUE(std::isnan(broken.front().at("list/accuracy")));
}

TEST(Protocols, NoTaskHasAFigureForABrokenNetwork) {
  const Words recipes[] = {{"eval.metrics=[top1, top5, recall_at_1, map]"},
                           {"task={type: gaze, patch: 4, glimpses: 2, width: 8}"},
                           {"task=sequence", "model={type: router}", "data.train={type: lookup, depths: 1}",
                            "data.eval={type: lookup, depths: 1}"}};
  for (const Words& recipe : recipes) {
    const RunConfig config = load_run_config(SmallRun().config(), recipe);
    const DatasetPointer training = config.open_training_set();
    const TaskContext context{config, training, config.open_evaluation_sets(*training)};
    const std::unique_ptr<Task> task = make_task(context);
    for (const nn::Parameter& parameter : task->module().parameters()) {
      if (!parameter.options().sharded) parameter.master().fill(NAN);
    }
    const Metrics broken = evaluate(*task, context.evaluation).front();
    EXPECT_TRUE(broken.contains("top1"));
    for (const auto& [name, value] : broken) EXPECT_TRUE(std::isnan(value)) << recipe.front() << ": " << name;
  }
}

TEST(Protocols, RefuseWhatCannotBeMeasuredBeforeTraining) {
  const SmallRun run;
  const Pictures faces(run, "faces", {"Al", "Bo", "Cy", "Di"});
  const PairFiles files(run, faces);
  const auto pairs = [&](const std::string& name, const std::string& content) {
    return text("data.eval={{type: pairs, path: {}}}", run.scratch().write(name, content));
  };
  const std::pair<std::vector<std::string>, std::string> faults[] = {
      {{"eval.metrics=recall_at_0"}, "Did you mean 'recall_at_1'?"},
      {{"eval.metrics=verification"}, "verification needs a set of the type pairs, which data.eval is not"},
      {{files.sets, "data.eval.bin.metrics=map"}, "map needs a set with classes, which data.eval.bin is not"},
      {{"data.eval.samples=6", "eval.metrics=map"}, "retrieval needs a class with two samples"},
      {{"data.eval={split: 0.05}", "eval.metrics=map"}, "held out. Raise data.eval.split, or set data.eval.split_by"},
      {{"data.eval.gallery=" + faces.set()}, "retrieval needs a class whose name the gallery has too"},
      {{"data.eval.gallery=synthetic", "eval.metrics=top1"}, "has a gallery, but neither recall_at_K nor map"},
      {{"eval.best=top5"}, "eval.best: is 'top5', but the run measures top1"},
      {{"eval.best=top1", "data.eval=null"}, "there is no data.eval to measure it on"},
      {{"data.train={type: pairs, path: pairs.txt}"}, "pairs have no classes to train on"},
      {{pairs("lost.txt", "\na.jpg b.jpg 1")},
       "lost.txt:2: cannot open 'a.jpg' (looked beside the list). Set data.eval.root"},
      {{pairs("few.txt", text("{0} {0} 1", faces.file(0)))}, "has 1 same and 0 different pairs"},
      {{pairs("zip.bin", "PK")}, "zip.bin' as an InsightFace .bin: it is not a pickle"},
  };
  for (const auto& [overrides, message] : faults) EXPECT_TRUE(failed(run.train(overrides), 2, message));
  EXPECT_FALSE(fs::exists(run.output() / "metrics.jsonl"));
}

TEST(OutsideWeights, AreJudgedAsTheRunThatMadeThem) {
  const SmallRun run;
  const Pictures pictures(run, "pictures", {"ant", "bee", "cat"});
  const test::Outcome trained = run.train({"data.eval=" + pictures.set(), "eval.metrics=map"});
  ASSERT_TRUE(succeeded(trained));
  const SavedRun saved(run.output());
  TensorMap weights = saved.network().state();
  const fs::path file = run.scratch().path() / "weights.safetensors";
  save_safetensors(file, weights);
  const std::string config = run.scratch().write(
      "outside.yaml",
      text("device: cpu\ndata: {{size: 8, channels: 1, batch_size: 16, eval: {}}}\neval: {{metrics: map}}\n"
           "model: {{type: iresnet, widths: [8, 8], depths: [1, 1], embedding: 16, weights: {}}}",
           pictures.set(), file));

  const test::Outcome outcome = test::run_command({"eval", config});
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "map"), json_number(trained.output, "map"));
  EXPECT_EQ(run.eval({text("model.weights={}", file)}).output, outcome.output);
  EXPECT_EQ(run.eval({text("model={{weights: {}}}", file)}).output, outcome.output);
  EXPECT_EQ(run.eval({"model.weights=null"}).output, trained.output);
  EXPECT_TRUE(test::same(pictures.embed(SavedRun(config)), pictures.embed(saved)));
  EXPECT_TRUE(succeeded(test::run_command({"eval", config, "data.train=" + pictures.set(), "data.eval.split=0.5"})));

  EXPECT_TRUE(failed(test::run_command({"eval", config, "data.eval.split=0.5"}), 2, "there is no data.train"));
  EXPECT_TRUE(failed(test::run_command({"eval", config, "eval.metrics=top1"}), 2, "outside weights have none"));
  EXPECT_TRUE(failed(test::run_command({"eval", config, "--checkpoint", "last"}), 2, "is for a run folder"));
  EXPECT_TRUE(failed(test::run_command({"eval", run.config()}), 2, "is a config without model.weights"));
  EXPECT_TRUE(test::throws<InputError>([&] { SavedRun(config).class_rows(); }, "have no classes"));
  weights.erase("fc.bias");
  save_safetensors(file, weights);
  EXPECT_TRUE(failed(test::run_command({"eval", config}), 2, "does not fill fc.bias, which would stay random"));
}

}  // namespace
}  // namespace tessera
