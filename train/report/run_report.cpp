#include <algorithm>
#include <cmath>

#include <tessera/train/data/image/codec.h>
#include <tessera/train/report/run_report.h>

namespace tessera::report {
namespace {

constexpr double least_pause_seconds = 5;

bool suits_a_file(std::string_view name) {
  return !name.empty() &&
         std::ranges::all_of(name, [](unsigned char c) { return std::isalnum(c) != 0 || c == '_' || c == '-'; });
}

/// Whether this value makes a figure worth showing, from then on.
bool deserves_a_place(const std::string& name, double value) {
  if (name.starts_with("grad_norm/")) return false;  // they are hundreds, and TensorBoard has them
  return std::isfinite(value) && (value != 0 || !counts_left_out(name));
}

}  // namespace

Report::Report(RunPaths paths, Summary summary, std::string_view config, const Dataset& training, uint64_t seed)
    : paths_(std::move(paths)),
      summary_(std::move(summary)),
      fixed_sections_(sample_section(training, seed) + config_section(config)) {
  summary_.name = (paths_.folder / "").parent_path().filename();  // with or without a final slash
}

void Report::add(const MetricsRecord& record) {
  summary_.step = std::max(summary_.step, record.step);
  Histories& histories = record.split == Split::train ? training_ : evaluation_;
  for (const auto& [name, value] : record.values) {
    if (histories.contains(name) || deserves_a_place(name, value)) histories[name].add(record.step, value);
  }
}

void Report::show(const Figures& figures) {
  figures_ = figure_section(figures, summary_.step);
  if (!figures_.empty() || std::filesystem::exists(paths_.figures())) {
    replace_file(paths_.figures(), text("{}\n{}", summary_.step, figures_));
  }
  for (const Picture& picture : figures.pictures) {
    require(suits_a_file(picture.name), "the picture '{}' needs a name of letters, digits, '_' and '-'", picture.name);
    replace_file(paths_.folder / (picture.name + ".png"), encode_png(picture.image));
  }
}

void Report::restore_figures() {
  if (!std::filesystem::exists(paths_.figures())) return;
  const std::string saved = read_whole_file(paths_.figures());
  if (std::strtoll(saved.c_str(), nullptr, 10) <= summary_.step) {
    figures_ = saved.substr(saved.find('\n') + 1);
  } else {
    std::filesystem::remove(paths_.figures());
  }
}

bool Report::due() const { return since_written_.seconds() >= std::max(least_pause_seconds, 100 * seconds_to_write_); }

void Report::write() {
  const Stopwatch watch;
  since_written_ = {};
  replace_file(paths_.report(),
               page(summary_, summary_section(summary_, training_, evaluation_) +
                                  chart_sections(training_, evaluation_, summary_.step) + figures_ + fixed_sections_));
  seconds_to_write_ = watch.seconds();
}

}  // namespace tessera::report
