// The field's benchmarks, in the layouts that their makers ship.
#include <tessera/train/metrics/retrieval.h>

#include "train/support/pictures.h"

namespace tessera::test {
namespace {

/// The same `seed` gives the same picture, and some `spots` a near copy.
void write_picture(const SmallRun& run, const std::string& name, uint64_t seed, int spots = 0) {
  RandomStream random({.seed = seed});
  std::string pixels(64, 0);
  for (char& pixel : pixels) pixel = static_cast<char>(random.word());
  run.scratch().write(name, "P5 8 8 255\n" + pixels.replace(20, spots, spots, '\0'));
}

/// Each person's query has a copy from its own camera, and a junk copy. A distractor is nearer than the real match.
struct Market : SmallRun {
  Market() {
    for (int who = 1; who <= 4; ++who) {
      const Words names{text("query/{:04}_c1s1_000100_00.jpg", who), text("test/{:04}_c1s1_000125_01.jpg", who),
                        text("test/{:04}_c2s1_000900_01.jpg", who), text("test/0000_c3s1_00030{}_02.jpg", who),
                        text("test/-1_c3s1_00030{}_02.jpg", who)};
      for (size_t i = 0; i < names.size(); ++i) write_picture(*this, names[i], who, i == 2 ? 4 : i == 3 ? 1 : 0);
      queries += text("{},{},01\n", names[0], who);
      gallery += text("{1},{0},1\n{2},{0},2\n{3},0,3\n", who, names[1], names[2], names[3]);
    }
    EXPECT_TRUE(succeeded(train({"train.steps=1"})));
  }

  std::string folder(const std::string& name) const {
    return text("{{type: folder, path: {}, class_from: file_name, camera: file_name}}", scratch().path() / name);
  }

  std::string queries = "image,person,cam\n";
  std::string gallery = queries;
  std::string metrics = "eval.metrics=[recall_at_1, recall_at_2, map, map_at_r]";
};

void expect_matches_in_second_place(const Outcome& outcome) {
  ASSERT_TRUE(succeeded(outcome));
  EXPECT_EQ(json_number(outcome.output, "recall_at_1"), 0);
  EXPECT_EQ(json_number(outcome.output, "recall_at_2"), 1);
  EXPECT_EQ(json_number(outcome.output, "map"), 0.5);
  EXPECT_EQ(json_number(outcome.output, "map_at_r"), 0);
  EXPECT_FALSE(contains(outcome.log, "class of its own"));
}

TEST(Cameras, ComeFromFileNamesOrAColumn) {
  const Market run;
  const Words folders{"data.eval=" + run.folder("query"), "data.eval.gallery=" + run.folder("test"),
                      "data.eval.gallery.ignore_labels=-1", run.metrics};
  expect_matches_in_second_place(run.eval(folders));
  EXPECT_TRUE(failed(run.eval(folders + Words{"data.eval.gallery.camera=null"}), 2, "Set data.eval.gallery.camera"));
  const Outcome plain = run.eval(folders + Words{"data.eval.gallery.camera=null", "data.eval.camera=null"});
  EXPECT_EQ(json_number(plain.output, "recall_at_1"), 1);

  const auto lists = [&](const std::string& camera, const std::string& gallery) {
    const auto set = [&](const char* name, const std::string& rows) {
      return text("{{type: list, path: {}, camera: {}}}", run.scratch().write(name, rows), camera);
    };
    return run.eval(
        {"data.eval=" + set("query.csv", run.queries), "data.eval.gallery=" + set("test.csv", gallery), run.metrics});
  };
  for (const char* camera : {"file_name", "cam", "3"}) expect_matches_in_second_place(lists(camera, run.gallery));
  EXPECT_TRUE(failed(lists("cam", run.gallery + "test/x.jpg,1\n"), 2, "test.csv:14: 'test/x.jpg,1' has no camera"));
  EXPECT_TRUE(failed(lists("file_name", run.gallery + "test/1_cat.jpg,1,1\n"), 2, "is not named as CLASS_cCAMERA"));
  EXPECT_TRUE(failed(lists("cam", run.queries), 2, "from different cameras, but there is none"));
  write_picture(run, "query/loose.jpg", 1);
  EXPECT_TRUE(failed(run.eval(folders), 2, "loose.jpg' is not named as CLASS_"));
}

TEST(Cameras, HoldForSavedEmbeddings) {
  const Market run;
  const auto embedded = [&](const std::string& input, const Words& words = {}) {
    const std::string npy = run.scratch().path() / (input + ".npy");
    EXPECT_TRUE(succeeded(run_command(Words{"embed", run.output(), run.scratch().path() / input, "-o", npy} + words)));
    return npy;
  };
  expect_matches_in_second_place(run_command({"eval", embedded("query"), "--gallery", embedded("test"), run.metrics,
                                              "class_from=file_name", "camera=file_name", "ignore_labels=-1"}));
  run.scratch().write("query.csv", run.queries);
  run.scratch().write("test.csv", run.gallery);
  const std::string queries = embedded("query.csv", {"list.camera=cam"});
  expect_matches_in_second_place(
      run_command({"eval", queries, "--gallery", embedded("test.csv", {"list.camera=cam"}), run.metrics}));
  EXPECT_TRUE(failed(run_command({"eval", queries, "--gallery", embedded("test.csv", {"list.label_column=person"})}), 2,
                     "was embedded with list.camera"));
}

TEST(Benchmarks, InShopAndOnlineProductsAreReadAsTheyShip) {
  const SmallRun run;
  const Pictures pictures(run, "img", {"ant", "bee", "cat"});
  ASSERT_TRUE(succeeded(run.train({"train.steps=1"})));
  std::string shop = "12\r\nimage_name item_id evaluation_status\r\n";
  std::string products = "image_id class_id super_class_id path\n";
  for (int64_t i = 0; i < 12; ++i) {
    shop += text("img/{:40} id_{:08} {}\r\n", pictures.names[i], i / 4, i % 4 == 0 ? "query" : "gallery");
    products += text("{} {} 1 {}\n", i + 1, 11319 + i / 4, pictures.names[i]);
  }
  const std::string metrics = "eval.metrics=[recall_at_1, map_at_r]";
  const auto part = [&](const char* status) {
    return text("{{type: list, path: {}, root: {}, select: {{evaluation_status: {}}}}}",
                run.scratch().write("Eval/list_eval_partition.txt", shop), run.scratch().path(), status);
  };
  const Outcome in_shop = run.eval({"data.eval=" + part("query"), "data.eval.gallery=" + part("gallery"), metrics});
  ASSERT_TRUE(succeeded(in_shop));
  EXPECT_TRUE(contains(in_shop.log, "3 of its 12 rows are used"));
  EXPECT_EQ(json_number(in_shop.output, "unmatched_queries"), 0);

  const std::string list = run.scratch().write("img/Ebay_test.txt", products);
  const Outcome online = run.eval({text("data.eval={{type: list, path: {}, label_column: class_id}}", list), metrics});
  const LabelledEmbeddings expected{pictures.embed(SavedRun(run.output())),
                                    from_values<int64_t>({0, 0, 0, 0, 1, 1, 1, 1, 2, 2, 2, 2})};
  EXPECT_EQ(json_number(online.output, "map_at_r"), measure_retrieval(expected, {.map_at_r = true}).map_at_r);
}

TEST(Benchmarks, AQueryNeverFindsItsOwnFile) {
  const SmallRun run;
  for (int i = 0; i < 12; ++i) write_picture(run, text("noise/{}/{}.pgm", i / 3, i), i);
  std::filesystem::create_directory_symlink(run.scratch().path() / "noise", run.scratch().path() / "link");
  const auto set = [&](const char* name) { return text("{{type: folder, path: {}}}", run.scratch().path() / name); };
  const Outcome alone = run.train({"train.steps=1", "data.eval=" + set("noise"), "eval.metrics=[recall_at_1, map]"});
  EXPECT_LT(json_number(alone.output, "recall_at_1"), 1);
  EXPECT_EQ(run.eval({"data.eval.gallery=" + set("link")}).output, alone.output);
}

TEST(AtStart, AddsOneEvaluationAndChangesNothingElse) {
  const SmallRun plain;
  const SmallRun run;
  ASSERT_TRUE(succeeded(plain.train()));
  const Words keys{"eval.at_start=true", "eval.best=top1", "eval.lowest_is_best=true"};
  EXPECT_TRUE(contains(run.train(keys + Words{"train.stop_at=2"}).log, "Evaluation at step 0"));
  std::filesystem::remove_all(run.checkpoint(2));  // as if it had been killed before it saved
  ASSERT_TRUE(succeeded(run.train(keys + Words{"train.stop_at=5"})));
  ASSERT_TRUE(succeeded(run.train(keys)));
  EXPECT_EQ(run.logged("step", Split::eval), (std::vector<double>{0, 12}));
  EXPECT_EQ(run.saved_tensors(12), plain.saved_tensors(12));
  EXPECT_EQ(json_number(run.eval({"--checkpoint", "best"}).output, "step"), 12);
}

}  // namespace
}  // namespace tessera::test
