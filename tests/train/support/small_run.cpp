#include <algorithm>
#include <sstream>

#include <tessera/core/log.h>
#include <tessera/train/checkpoint/store.h>

#include "support/log_scope.h"
#include "train/support/small_run.h"

namespace tessera::test {

Words operator+(Words first, const Words& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Outcome run_command(Words arguments, const Registry& registry, const std::vector<Command>& extra_commands) {
  arguments.insert(arguments.begin(), "tessera");
  std::vector<const char*> argv(arguments.size());
  std::ranges::transform(arguments, argv.begin(), [](const std::string& argument) { return argument.c_str(); });

  Outcome outcome;
  const LogScope scope([&](LogLevel level, std::string_view message) {
    outcome.log += text("{}{}\n", level == LogLevel::warning ? "warning: " : "", message);
    if (level == LogLevel::error) outcome.errors.emplace_back(message);
  });
  ::testing::internal::CaptureStdout();
  outcome.status = run_cli(static_cast<int>(argv.size()), argv.data(), registry, extra_commands);
  outcome.output = ::testing::internal::GetCapturedStdout();
  return outcome;
}

::testing::AssertionResult succeeded(const Outcome& outcome) {
  if (outcome.status == 0 && outcome.errors.empty()) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "status " << outcome.status << " after\n" << outcome.log;
}

::testing::AssertionResult failed(const Outcome& outcome, int status, const std::string& part) {
  if (outcome.status != status || outcome.errors.size() != 1 || outcome.errors[0].find('\n') != std::string::npos) {
    return ::testing::AssertionFailure() << "status " << outcome.status << " after\n" << outcome.log;
  }
  return contains(outcome.errors[0], part);
}

::testing::AssertionResult contains(const std::string& whole, const std::string& part) {
  if (whole.find(part) != std::string::npos) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << '"' << whole << "\" lacks \"" << part << '"';
}

SmallRun::SmallRun(Device device) {
  constexpr std::string_view recipe = R"(data:
  train: {type: synthetic, classes: 6, samples: 70, augment: {shift: 1, flip: true}}
  eval: {type: synthetic, classes: 6, samples: 37}
  size: 8
  channels: 1
  batch_size: 16
model: {type: iresnet, widths: [8, 8], depths: [1, 1], embedding: 16, dropout: 0.1}
head: {type: arcface, margin: 0.3, scale: 16}
optimizer: {type: sgd, lr: 0.05, momentum: 0.9, weight_decay: 5e-4}
schedule: {type: cosine, warmup: 0.2}
train: {epochs: 3, clip_norm: 5, log_every: 1}
)";
  scratch_.write(config(), text("{}device: {}\noutput: {}\n", recipe, device.is_cuda() ? "cuda" : "cpu", output()));
}

Outcome SmallRun::train(const Words& overrides, const Registry& registry) const {
  return run_command(Words{"train", config()} + overrides, registry);
}

Outcome SmallRun::eval(const Words& arguments) const { return run_command(Words{"eval", output()} + arguments); }

std::string SmallRun::write_images(const std::string& folder, const Words& classes) const {
  for (const std::string& name : classes) {
    for (int image = 0; image < 8; ++image) {
      std::string pixels(64, static_cast<char>(image));
      pixels.replace(name.front() % 8 * 8, 8, 8, '\xFF');
      scratch_.write(text("{}/{}/{}.pgm", folder, name, image), "P5 8 8 255\n" + pixels);
    }
  }
  return text("{{type: folder, path: {}}}", scratch_.path() / folder);
}

std::vector<double> SmallRun::logged(const std::string& name, Split split) const {
  std::istringstream lines(read_file(output() / "metrics.jsonl"));
  std::vector<double> values;
  for (std::string line; std::getline(lines, line);) {
    if (contains(line, split == Split::train ? R"("split":"train")" : R"("split":"eval")")) {
      values.push_back(json_number(line, name));
    }
  }
  return values;
}

std::string SmallRun::saved_tensors(int64_t step) const {
  return read_file(checkpoint(step) / "model.safetensors") + read_file(checkpoint(step) / "optimizer.safetensors") +
         read_file(checkpoint(step) / "shard-0.safetensors");
}

std::vector<int64_t> SmallRun::saved_steps() const { return CheckpointStore(output() / "checkpoints").steps(); }

std::map<std::string, std::string> files_below(const std::filesystem::path& folder) {
  std::map<std::string, std::string> files;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.is_regular_file()) files[entry.path().lexically_relative(folder)] = read_file(entry.path());
  }
  return files;
}

double json_number(const std::string& object, const std::string& name) {
  const std::string label = text("\"{}\":", name);
  require(contains(object, label), "{} has no '{}'", object, name);
  return std::stod(object.substr(object.find(label) + label.size()));
}

}  // namespace tessera::test
