// Faults of the disk and of the files on it.
#include <array>
#include <fstream>
#include <random>

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <tessera/train/checkpoint/store.h>
#include <tessera/train/loop/trainer.h>

#include "train/support/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

/// While it lives, writing past this size of a file fails, as on a full disk, and for root too.
class FileSizeLimit {
 public:
  explicit FileSizeLimit(rlim_t bytes) {
    getrlimit(RLIMIT_FSIZE, &outer_);
    const rlimit limit{bytes, outer_.rlim_max};
    require(setrlimit(RLIMIT_FSIZE, &limit) == 0, "cannot limit the size of files");
  }
  ~FileSizeLimit() { setrlimit(RLIMIT_FSIZE, &outer_); }
  FileSizeLimit(const FileSizeLimit&) = delete;
  FileSizeLimit& operator=(const FileSizeLimit&) = delete;

 private:
  rlimit outer_{};
};

/// While it lives, this thread can change nothing in or below a folder. Root lays aside its right to do so regardless.
class ReadOnly {
 public:
  explicit ReadOnly(fs::path folder) : folder_(std::move(folder)) {
    require(syscall(SYS_capget, &header_, outer_.data()) == 0, "cannot read the capabilities");
    auto fewer = outer_;
    fewer[0].effective &= ~CAP_TO_MASK(CAP_DAC_OVERRIDE);
    require(syscall(SYS_capset, &header_, fewer.data()) == 0, "cannot drop a capability");
    change(fs::perm_options::remove);
  }
  ~ReadOnly() {
    syscall(SYS_capset, &header_, outer_.data());
    change(fs::perm_options::add);
  }
  ReadOnly(const ReadOnly&) = delete;
  ReadOnly& operator=(const ReadOnly&) = delete;

 private:
  void change(fs::perm_options how) const {
    fs::permissions(folder_, fs::perms::owner_write, how);
    for (const fs::path& path : fs::recursive_directory_iterator(folder_)) {
      fs::permissions(path, fs::perms::owner_write, how);
    }
  }

  fs::path folder_;
  __user_cap_header_struct header_{.version = _LINUX_CAPABILITY_VERSION_3};
  std::array<__user_cap_data_struct, _LINUX_CAPABILITY_U32S_3> outer_{};
};

/// A run that has stopped at step 4 of 12.
class Storage : public ::testing::Test {
 protected:
  void SetUp() override {
    ASSERT_TRUE(succeeded(run.train({"train.stop_at=4"})));
    saved = files_below(checkpoints);
  }

  void expect_nothing_lost() const {
    EXPECT_TRUE(files_below(checkpoints) == saved);
    const SmallRun unbroken;
    ASSERT_TRUE(succeeded(unbroken.train()));
    ASSERT_TRUE(succeeded(run.train()));
    EXPECT_TRUE(run.saved_tensors(12) == unbroken.saved_tensors(12));
    EXPECT_EQ(run.logged("loss"), unbroken.logged("loss"));
  }

  const SmallRun run;
  const fs::path checkpoints = run.output() / "checkpoints";
  std::map<std::string, std::string> saved;
};

TEST_F(Storage, AFullDiskIsNamedWhicheverFileMeetsIt) {
  const std::pair<rlim_t, std::string> cases[] = {
      {0, "config.yaml"},
      {fs::file_size(run.output() / "config.yaml") + 100, "metrics.jsonl"},
      {saved.at("step-4/model.safetensors").size() - 1, "model.safetensors"}};
  for (const auto& [room, file] : cases) {
    const Outcome outcome = [&, bytes = room, long_metrics = file == "metrics.jsonl"] {
      const FileSizeLimit limit(bytes);
      return run.train({"train.keep_checkpoints=1", text("train.log_grad_norms={}", long_metrics)});
    }();
    EXPECT_TRUE(failed(outcome, 1, file));
    EXPECT_TRUE(failed(outcome, 1, "cannot write it: File too large"));
    EXPECT_EQ(static_cast<bool>(contains(outcome.log, "warning: the log file may be incomplete")),
              room <= fs::file_size(run.output() / "train.log"));
    EXPECT_TRUE(files_below(checkpoints) == saved) << file;
    EXPECT_TRUE(succeeded(run.eval())) << file;
  }
  expect_nothing_lost();
}

TEST_F(Storage, AFolderThatTurnsReadOnlyFailsTheSave) {
  std::optional<ReadOnly> lock;
  const auto lock_up = [&] {
    if (!lock) lock.emplace(checkpoints);
    return false;
  };
  EXPECT_TRUE(throws([&] { train(load_run_config(run.config(), {}), {.stop_requested = lock_up}); },
                     text("cannot save step 12: cannot create the folder '{}.partial': Permission denied. Earlier "
                          "checkpoints are untouched.",
                          run.checkpoint(12))));
  lock.reset();
  expect_nothing_lost();
}

TEST_F(Storage, AReadOnlyRunIsRefusedBeforeAnyStepButCanBeUsed) {
  for (const fs::path& folder : {run.output(), checkpoints}) {
    const ReadOnly lock(folder);
    const Outcome outcome = run.train();
    EXPECT_TRUE(failed(outcome, folder == checkpoints ? 1 : 2, "Permission denied"));
    EXPECT_FALSE(contains(outcome.log, "step 5/12"));
    EXPECT_TRUE(succeeded(run.eval()));
    EXPECT_TRUE(succeeded(run_command({"export", run.output(), "-o", run.scratch().path() / "net.safetensors"})));
  }
  expect_nothing_lost();
}

TEST_F(Storage, NoFlippedBitOrCutPassesForACheckpoint) {
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed)
  for (const auto& [name, whole] : saved) {
    for (int trial = 0; trial < 100; ++trial) {
      const size_t place = random() % (whole.size() - 1);  // the manifest's last byte is a line end, and means nothing
      std::string damaged = whole;
      if (trial % 4 == 0) {
        damaged.resize(place);
      } else {
        damaged[place] = static_cast<char>(damaged[place] ^ 1 << random() % 8);
      }
      run.scratch().write(checkpoints / name, damaged);
      EXPECT_TRUE(throws<InputError>([&] { Checkpoint{run.checkpoint(4)}; }, name)) << "at byte " << place;
    }
    run.scratch().write(checkpoints / name, whole);
  }
  expect_nothing_lost();
}

TEST_F(Storage, CommandsFallBackFromDamageToTheFilesThatTheyRead) {
  ASSERT_TRUE(succeeded(run.train()));
  const std::string folder = run.output();
  const fs::path image = run.scratch().write("gallery/a/face.pgm", "P5 8 8 255\n" + std::string(64, 'x'));
  const fs::path out = run.scratch().path() / "out";
  const auto results_of = [&](const Words& command) {
    fs::remove_all(out);
    fs::create_directory(out);
    const Outcome outcome = run_command(command);
    EXPECT_TRUE(succeeded(outcome));
    return std::pair(outcome.output, files_below(out));
  };
  const std::pair<Words, bool> commands[] = {
      {{"eval", folder, "eval.metrics=top1"}, true},
      {{"eval", folder, "eval.metrics=recall_at_1"}, false},
      {{"predict", folder, image}, true},
      {{"predict", folder, image, "--gallery", image.parent_path().parent_path()}, false},
      {{"export", folder, "-o", out / "net.safetensors", "--classes"}, true},
      {{"export", folder, "-o", out / "net.safetensors"}, false},
      {{"embed", folder, image, "-o", out / "rows.npy"}, false}};
  for (const auto& [command, reads_class_rows] : commands) {
    const Words last = command + Words{"--checkpoint", "12"};
    const auto of_last = results_of(last);
    const auto of_earlier = results_of(command + Words{"--checkpoint", "4"});
    for (const auto& [name, is_read] : {std::pair{"model.safetensors", true},
                                        {"shard-0.safetensors", reads_class_rows},
                                        {"optimizer.safetensors", false}}) {
      SCOPED_TRACE(text("{} with a damaged {}", ::testing::PrintToString(command), name));
      const fs::path file = run.checkpoint(12) / name;
      const std::string whole = read_file(file);
      fs::resize_file(file, 100);
      EXPECT_TRUE(results_of(command) == (is_read ? of_earlier : of_last));
      if (is_read) {
        EXPECT_TRUE(failed(run_command(last), 2, text("{}: it has 100 bytes", name)));
      }
      run.scratch().write(file, whole);
    }
  }
}

TEST_F(Storage, NoCommandTouchesFilesThatItDidNotWrite) {
  const fs::path image = run.scratch().write("run/face.pgm", "P5 8 8 255\n" + std::string(64, 'x'));
  const char* const names[] = {"config.yaml.partial",
                               "net.safetensors.partial",
                               "rows.npy.partial",
                               "notes.txt",
                               "checkpoints/download.partial",
                               "checkpoints/step-3.partial",
                               "checkpoints/backup.partial/model.safetensors",
                               "checkpoints/step-04/model.safetensors",
                               "checkpoints/step-4/shard-0.copy.safetensors",
                               "checkpoints/step-4/plots/manifest.json",
                               "archive/model.safetensors"};
  for (const char* name : names) run.scratch().write(run.output() / name, "mine");
  for (const char* link : {"step-1", "step-2.partial"}) {
    fs::create_directory_symlink(run.output() / "archive", checkpoints / link);
  }

  const std::string folder = run.output();
  const std::vector<std::string> commands[] = {
      {"check", run.config()},
      {"train", run.config(), "train.checkpoint_every=2", "train.keep_checkpoints=1"},
      {"eval", folder},
      {"export", folder, "-o", folder + "/net.safetensors"},
      {"embed", folder, image, "-o", folder + "/rows.npy"},
      {"embed", folder, image, "-o", folder + "/rows.npy"},
      {"predict", folder, image}};
  for (const auto& command : commands) EXPECT_TRUE(succeeded(run_command(command))) << command[0];
  EXPECT_TRUE(failed(run_command({"embed", folder, image, "-o", folder + "/notes.npy"}), 2, "would overwrite"));

  EXPECT_FALSE(fs::exists(run.checkpoint(4) / "model.safetensors"));
  auto left = files_below(run.output());
  for (const char* name : names) EXPECT_EQ(left[name], "mine") << name;
  EXPECT_TRUE(fs::is_symlink(checkpoints / "step-1") && fs::is_symlink(checkpoints / "step-2.partial"));
}

TEST(Resuming, MakesUpForAnEvaluationThatTheEndCutOff) {
  const SmallRun run;
  const std::vector<std::string> every_step{"eval={every: 1, best: top1}"};
  train(load_run_config(run.config(), every_step), {.stop_requested = [] { return true; }});
  ASSERT_TRUE(run.logged("step", Split::eval).empty());
  for (const char* stop : {"train.stop_at=2", "train.stop_at=3"}) {
    ASSERT_TRUE(succeeded(run.train(every_step + Words{stop})));
  }
  EXPECT_EQ(run.logged("step", Split::eval), (std::vector<double>{1, 2, 3}));
}

// The kept run is never made anew: it stands for those that users have.
TEST(Format1, StillOpensAndContinuesAsItsMakerDid) {
  const SmallRun kept;
  fs::copy(source_path("tests/golden/format1"), kept.output(), fs::copy_options::recursive);
  ASSERT_TRUE(contains(read_file(kept.checkpoint(20) / "manifest.json"), "\"format\": 1,"));
  const std::vector<double> losses = kept.logged("loss");
  const std::vector<double> accuracies = kept.logged("top1", Split::eval);

  const Outcome evaluation = kept.eval();
  ASSERT_TRUE(succeeded(evaluation));
  EXPECT_TRUE(contains(evaluation.log, "Using the best checkpoint, of step 20"));
  EXPECT_EQ(json_number(evaluation.output, "top1"), accuracies.front());

  const Outcome resumed = run_command({"train", kept.output() / "config.yaml", text("output={}", kept.output())});
  ASSERT_TRUE(succeeded(resumed));
  EXPECT_TRUE(contains(resumed.log, "Resuming from step 20"));
  EXPECT_TRUE(close(doubles(kept.logged("loss")), doubles(losses), 1e-4));
}

}  // namespace
}  // namespace tessera::test
