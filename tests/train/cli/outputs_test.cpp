// What the commands write stays whole and readable.
#include <thread>

#include <tessera/core/escape.h>
#include <tessera/train/config/load.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/file.h>
#include <tessera/train/inference/embedding_files.h>
#include <tessera/train/inference/saved_run.h>
#include <tessera/train/logging/configs.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

TEST(OddBytes, AnyTextSurvivesConfigYaml) {
  const TemporaryFolder folder;
  Words texts{"${x}",   "${env:HOME}", "$${byte:41}", "${",   "a:\u00A0b", "\uE000",
              "\uFEFF", "\uFFFF'",     "\u2028",      "null", "é: ü"};
  for (int byte = 1; byte < 256; ++byte) {
    const std::string letter(1, static_cast<char>(byte));
    texts.insert(texts.end(), {letter, text("/a{0}b {0}", letter)});
  }
  for (const std::string& value : texts) {
    config::Node plain = config::Node::scalar(value);
    plain.name = "plain";
    const config::Node list{.kind = config::Node::Kind::list, .children = {plain}, .name = "list"};
    dump_config({.kind = config::Node::Kind::map, .children = {plain, list}}, folder.path());
    const std::string written = read_file(folder.path() / "config.yaml");
    EXPECT_EQ(escape_controls(written, "\n"), written);
    const config::Node read = config::load(folder.path() / "config.yaml");
    EXPECT_EQ(read.children.at(0).value, value) << written;
    EXPECT_EQ(read.children.at(1).children.at(0).value, value) << written;
  }
  for (const char* bad : {"a: ${byte:}", "a: ${byte:00}", "a: ${byte:100}", "a: ${byte:4x}"}) {
    EXPECT_TRUE(throws<InputError>([&] { config::load(folder.write("bad.yaml", bad)); }, "a byte is written"));
  }
}

TEST(OddBytes, ARunReadsItsOwnFilesAndOthersFindUtf8) {
  const SmallRun run;
  const Words names{"a\rb", "b\\x41", "caf\xE9", "d\u2028"};
  run.write_images("caf\xE9", names);
  const Outcome trained = run.train(
      {"data.train.type=folder", text("data.train.path={}/caf\xE9", run.scratch().path()), "data.eval={split: 0.25}"});
  ASSERT_TRUE(succeeded(trained));
  EXPECT_EQ(run.eval().output, trained.output);
  const SavedRun saved(run.output());
  for (int64_t label = 0; label < 4; ++label) EXPECT_EQ(saved.class_name(label), names[label]);

  ASSERT_TRUE(succeeded(run_command({"export", run.output(), "-o", run.output() / "m.safetensors", "--classes"})));
  EXPECT_EQ(read_file(run.output() / "m.classes.txt"), "a\\x0db\nb\\\\x41\ncaf\\xe9\nd\\xe2\\x80\\xa8\n");
  for (const char* name : {"config.yaml", "report.html", "train.log", "metrics.jsonl"}) {
    const std::string bytes = read_file(run.output() / name);
    EXPECT_EQ(valid_utf8_prefix(bytes), bytes.size()) << name;
  }
}

TEST(OneOutput, ASecondCommandIsRefusedAndDisturbsNothing) {
  const SmallRun run;
  ASSERT_TRUE(succeeded(run.train({"train.stop_at=1"})));
  run.write_images("images", {"a"});
  const fs::path npy = run.scratch().path() / "out.npy";
  const Words embed{"embed", run.output(), run.scratch().path() / "images", "-o", npy};
  {
    EmbeddingWriter first(npy, 2);
    first.append(ones({1, 2}), {{"first.jpg"}});
    EXPECT_TRUE(failed(run_command(embed), 2, text("another command is writing '{}'", npy)));
    first.finish();
  }
  EXPECT_TRUE(same(read_embeddings(npy, 2).rows, ones({1, 2})));
  run.scratch().write("out.txt.tessera-draft", std::string(9999, 'x'));  // as a killed command leaves it
  ASSERT_TRUE(succeeded(run_command(embed)));
  EXPECT_EQ(read_embeddings(npy, 16).files.size(), 8);

  const DraftFile exporting(run.scratch().path() / "m.classes.txt");
  const fs::path network = run.scratch().path() / "m.safetensors";
  EXPECT_TRUE(failed(run_command({"export", run.output(), "-o", network, "--classes"}), 2, "another command"));
  EXPECT_FALSE(fs::exists(network));
}

TEST(OneOutput, ThoseWhoReplaceAFileTakeTurns) {
  const TemporaryFolder folder;
  const fs::path path = folder.path() / "file";
  std::vector<std::jthread> writers;
  for (const char letter : {'a', 'b', 'c'}) {
    writers.emplace_back([&, letter] {
      for (int round = 0; round < 20; ++round) {
        replace_file(path, [&](const File& file) {
          for (int piece = 0; piece < 100; ++piece) file.write({&letter, 1});
        });
        const std::string bytes = read_file(path);
        EXPECT_EQ(bytes, std::string(100, bytes[0]));
      }
    });
  }
}

}  // namespace
}  // namespace tessera::test
