#include <algorithm>
#include <sstream>

#include <tessera/ops/ops.h>
#include <tessera/train/files/rows.h>
#include <tessera/train/inference/embedding_files.h>

#include "train/support/pictures.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// A run that was trained on twelve pictures of three classes.
struct TrainedRun : SmallRun {
  explicit TrainedRun(Device device = Device::cpu()) : SmallRun(device) {
    EXPECT_TRUE(
        succeeded(train({"data.train=" + pictures.set(), "data.eval=null", "data.batch_size=5", "precision=fp32"})));
  }

  Outcome command(const std::string& name, const Words& words) const {
    return run_command(Words{name, output()} + words);
  }
  Outcome embed(const Words& words) const { return command("embed", words + Words{"-o", npy}); }

  Tensor embeddings() const { return read_embeddings(npy, 16).rows; }
  std::string names() const { return read_file(names_path_of(npy)); }

  Pictures pictures{*this, "pictures", {"ant", "bee", "cat"}};
  std::string npy = scratch().path() / "out/embeddings.npy";
};

TESSERA_DEVICE_SUITE(Inference);

TEST_P(Inference, EmbedWritesARowAndANameForEachImage) {
  const TrainedRun run(device());
  const SavedRun saved(run.output());
  fs::remove(run.checkpoint(6) / "shard-0.safetensors");
  ASSERT_TRUE(succeeded(run.embed({run.pictures.folder})));
  EXPECT_TRUE(close(run.embeddings(), run.pictures.embed(saved), 1e-5));
  std::string names;
  for (int64_t image = 0; image < 12; ++image) names += run.pictures.file(image) + '\n';
  EXPECT_EQ(run.names(), names);

  // What numpy.save writes.
  const std::string header = "{'descr': '<f4', 'fortran_order': False, 'shape': (12, 16), }";
  EXPECT_EQ(read_file(run.npy).substr(0, 128), std::string("\x93NUMPY\x01\0v\0", 10) + text("{:117}\n", header));

  ASSERT_TRUE(succeeded(run.embed({"--flip", run.pictures.folder, "device=cpu"})));
  EXPECT_TRUE(close(run.embeddings(), run.pictures.embed(saved, {.flip = true}), 1e-4));
}

TEST(Embed, TakesFilesFlatFoldersAndLists) {
  const TrainedRun run;
  const Pictures& pictures = run.pictures;
  const auto list = [&](const std::string& name, const std::string& rows) {
    return run.scratch().write(pictures.folder / name, rows).string();
  };
  const Words forms[] = {{pictures.file(4), pictures.file(5), pictures.file(6), pictures.file(7)},
                         {pictures.folder / "bee"},
                         {list("paths.txt", text("{}\r\n\"{}\"\n\n{}\n{}", pictures.names[4], pictures.names[5],
                                                 pictures.file(6), pictures.names[7]))},
                         {list("headed.csv", text("path\n{}\n{}\n", pictures.names[4], pictures.names[5])),
                          list("table.csv", text("label,path\nx,{}\ny,{}\n", pictures.names[6], pictures.names[7]))}};
  const Tensor expected = slice(pictures.embed(SavedRun(run.output())), 0, 4, 8);
  for (const Words& inputs : forms) {
    ASSERT_TRUE(succeeded(run.embed(inputs)));
    EXPECT_TRUE(close(run.embeddings(), expected, 1e-5));
    EXPECT_TRUE(run.names().ends_with(pictures.file(6) + '\n' + pictures.file(7) + '\n')) << run.names();
  }
}

TEST(Lists, TakeTheirKeysFromTheCommandLine) {
  const TrainedRun run;
  const Words& names = run.pictures.names;
  const std::string root = "list.root=" + run.pictures.folder.string();
  const std::string table =
      run.scratch().write("table.csv", text("Photo;Notes;Make\n{};old;\xc4\xe0\n{};new;bee\n", names[0], names[4]));
  const std::string unlabelled =
      run.scratch().write("queries.csv", text("Photo,Notes,Label\n{},old,\n{},new,\n", names[0], names[4]));
  const std::string paths = run.scratch().write("paths.txt", text("{}\n{}\n", names[0], names[4]));
  for (const std::string& list : {table, unlabelled, paths}) {
    EXPECT_TRUE(failed(run.embed({list}), 2, "Set list.root"));
    ASSERT_TRUE(succeeded(run.embed({list, root})));
    EXPECT_EQ(run.names(), text("{}\n{}\n", run.pictures.file(0), run.pictures.file(4)));
  }
  EXPECT_TRUE(failed(run.embed({table, "list.rot=."}), 2, "unknown key 'list.rot'. Did you mean 'list.root'?"));

  Words search{unlabelled, "--gallery", table, "--top", "1", root, "list.encoding=cp1251"};
  EXPECT_TRUE(failed(run.command("predict", search), 2, "Set list.label_column"));
  search.emplace_back("list.label_column=Make");
  const Outcome found = run.command("predict", search);
  EXPECT_TRUE(contains(found.output, run.pictures.file(0) + ",1,Да,"));
  EXPECT_TRUE(contains(found.output, run.pictures.file(4) + ",1,bee,"));
}

TEST(Embed, AFailureLeavesEarlierFilesAsTheyWere) {
  const TrainedRun run;
  const std::string folder = run.pictures.folder;
  ASSERT_TRUE(succeeded(run.embed({folder})));
  const Tensor whole = run.embeddings();
  run.scratch().write(run.pictures.file(7), "P5 8 8 255\nshort");
  run.scratch().write("empty/.hidden.png", "");

  const std::pair<Words, std::string> faults[] = {
      {{folder}, "bee_0004.jpg: cannot read the image"},
      {{"absent.jpg"}, "absent.jpg: cannot open it"},
      {{run.scratch().path() / "empty"}, "has no"},
      {{run.scratch().write("lost.txt", "lost.jpg")}, "lost.txt:1: cannot open 'lost.jpg'"},
      {{"device=cpu"}, "INPUT is required"},
      {{folder, "data.size=9"}, "the run was trained on samples of the shape [1, 8, 8]"},
      {{names_path_of(run.npy)}, "the names would overwrite the input"},
      {{run.pictures.file(7), "data.on_error=skip"}, "none of the 1 files could be read"},
  };
  for (const auto& [words, message] : faults) EXPECT_TRUE(failed(run.embed(words), 2, message));
  EXPECT_TRUE(failed(run.command("embed", {folder, "-o", run.npy + ".txt"}), 2, "must end in .npy"));
  EXPECT_TRUE(failed(run.command("embed", {folder, "-o", run.npy + "/below.npy"}), 2, "cannot write"));
  EXPECT_TRUE(same(run.embeddings(), whole));
  EXPECT_EQ(std::distance(fs::directory_iterator(run.scratch().path() / "out"), {}), 3);  // rows, names and record

  EXPECT_TRUE(contains(run.embed({folder, "data.on_error=skip"}).log, "1 of 12 files were left out"));
  EXPECT_TRUE(close(run.embeddings(), concatenate({slice(whole, 0, 0, 7), slice(whole, 0, 8, 12)}), 1e-5));
  EXPECT_FALSE(contains(run.names(), "bee_0004"));
}

TEST(Embed, ARunOnFeaturesTakesMatrices) {
  const TrainedRun first;
  ASSERT_TRUE(succeeded(first.embed({first.pictures.folder})));
  const SmallRun run;
  const std::string labels = run.scratch().write("labels.txt", "a\na\na\na\nb\nb\nb\nb\nc\nc\nc\nc\n");
  ASSERT_TRUE(succeeded(run.train({text("data.train={{type: features, path: {}, labels: {}}}", first.npy, labels),
                                   "data.eval=null", "data.batch_size=5", "model={type: mlp, embedding: 4}"})));
  const std::string npy = run.scratch().path() / "second.npy";
  ASSERT_TRUE(succeeded(run_command({"embed", run.output(), first.npy, "-o", npy})));
  const EmbeddedFiles written = read_embeddings(npy, 4);
  EXPECT_TRUE(close(written.rows, SavedRun(run.output()).embed(first.embeddings()), 1e-5));
  EXPECT_EQ(written.files.back().path, first.npy + ":11");
  EXPECT_TRUE(failed(run_command({"embed", run.output(), first.npy, "-o", first.npy}), 2, "would overwrite the input"));
  EXPECT_TRUE(failed(run_command({"predict", run.output(), npy}), 2, "the run was trained on rows of 16 numbers"));
}

/// Expects a row for each of the `k` highest `scores` of each of `queries`. `fields` gives a column's class and the
/// rest.
void expect_rows(const Outcome& outcome, const std::string& header, const Pictures& queries, const Tensor& scores,
                 int64_t k, const std::function<std::pair<std::string, std::string>(int64_t)>& fields) {
  ASSERT_TRUE(succeeded(outcome));
  std::istringstream lines(outcome.output);
  std::string line;
  std::getline(lines, line);
  EXPECT_EQ(line, header);
  const TopK best = topk(scores.to(Device::cpu()), k);
  int64_t row = 0;
  for (; std::getline(lines, line) && row < best.values.numel(); ++row) {
    const auto [name, rest] = fields(best.indices.to_vector<int64_t>()[row]);
    const std::string start = text("{},{},{},", queries.file(row / k), row % k + 1, name);
    ASSERT_TRUE(line.starts_with(start)) << line << " should start with " << start;
    size_t digits = 0;
    EXPECT_NEAR(std::stod(line.substr(start.size()), &digits), best.values.to_vector<double>()[row], 1e-5);
    EXPECT_EQ(line.substr(start.size() + digits), rest);
  }
  EXPECT_TRUE(row == best.values.numel() && lines.fail());
}

TEST_P(Inference, PredictNamesTheBestClasses) {
  const TrainedRun run(device());
  const SavedRun saved(run.output());
  const Tensor cosines = linear(run.pictures.embed(saved), normalize(saved.class_rows().weight));
  const auto fields = [&](int64_t label) { return std::pair(run.pictures.class_of(4 * label), ""); };
  const std::string header = "file,rank,class,score";
  expect_rows(run.command("predict", {run.pictures.folder}), header, run.pictures, cosines, 3, fields);
  expect_rows(run.command("predict", {"--top", "1", run.pictures.folder}), header, run.pictures, cosines, 1, fields);
  EXPECT_TRUE(failed(run.command("predict", {"--top", "0", run.pictures.folder}), 2, "must be at least 1"));
}

TEST_P(Inference, PredictSearchesAGalleryOfNewClasses) {
  const TrainedRun run(device());
  const SavedRun saved(run.output());
  fs::remove(run.checkpoint(6) / "shard-0.safetensors");
  const Pictures gallery(run, "gallery", {"dog", "dove"});
  ASSERT_TRUE(succeeded(run.embed({gallery.folder})));
  std::string table = "path,label\n";
  for (int64_t image = 0; image < 8; ++image) table += text("{},{}!\n", gallery.names[image], gallery.class_of(image));

  const Tensor cosines = linear(run.pictures.embed(saved), gallery.embed(saved));
  for (const std::string& path : Words{gallery.folder, run.npy, run.scratch().write("gallery/all.csv", table)}) {
    const auto fields = [&](int64_t image) {
      return std::pair(gallery.class_of(image) + (path.ends_with(".csv") ? "!" : ""), ',' + gallery.file(image));
    };
    expect_rows(run.command("predict", {run.pictures.folder, "--gallery", path}), "file,rank,class,score,match",
                run.pictures, cosines, 5, fields);
  }
  run.scratch().write(names_path_of(run.npy), "only.jpg\n");
  EXPECT_TRUE(failed(run.command("predict", {gallery.folder, "--gallery", run.npy}), 2, "it names 1 images, but"));
}

TEST(Names, StayTextInASpreadsheetAndATerminal) {
  const std::pair<std::string, std::string> cases[] = {
      {"Zoë 007/a-b.jpg", "Zoë 007/a-b.jpg"},
      {R"(big, "red")", R"("big, ""red""")"},
      {"=1+1", "'=1+1"},
      {" @A1", "' @A1"},
      {"-2", "'-2"},
      {"＋1", "'＋1"},
      {"a;=1", R"("a;'=1")"},
      {"\t=1\n\x1b[2J", R"(\x09=1\x0a\x1b[2J)"},
  };
  for (const auto& [name, field] : cases) EXPECT_EQ(csv_field(name), field);

  const TrainedRun run;
  const Pictures odd(run, "odd", {"=A1\n\x1b[2J"});
  const Outcome found = run.command("predict", {odd.file(0), "--gallery", odd.folder, "--top", "1"});
  EXPECT_TRUE(contains(found.output, R"(_0001.jpg,1,'=A1\x0a\x1b[2J,)"));
  ASSERT_TRUE(succeeded(run.embed({odd.folder})));
  EXPECT_EQ(std::ranges::count(run.names(), '\n'), 4);
  const std::string error = run.embed({odd.file(0) + ".absent"}).log;
  EXPECT_TRUE(contains(error, R"(\x1b[2J_0001.jpg.absent)"));
  EXPECT_EQ((found.output + run.names() + error).find('\x1b'), std::string::npos);
}

}  // namespace
}  // namespace tessera::test
