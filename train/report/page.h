// The parts of the report, as HTML. Each has a limit in bytes, and together they keep the page under 2 MB.
#pragma once

#include <map>
#include <optional>

#include <tessera/train/data/dataset.h>
#include <tessera/train/logging/progress.h>
#include <tessera/train/report/history.h>

namespace tessera::report {

using Histories = std::map<std::string, History>;

enum class State { running, stopped, finished, failed };

/// What the top of the page says.
struct Summary {
  std::string name;
  RunSummary facts;
  State state = State::running;
  int64_t step = 0;
  int64_t total_steps = 0;
  std::optional<double> seconds_left;
  std::string error;
};

/// The run's name, state and latest figures.
std::string summary_section(const Summary& summary, const Histories& training, const Histories& evaluation);

/// A chart for each figure. The training set and every evaluation set that has it share that chart.
std::string chart_sections(const Histories& training, const Histories& evaluation, int64_t step);

/// What the task drew at `step`. Empty if that is nothing.
std::string figure_section(const Figures& figures, int64_t step);

/// Some of the training set's images as the network gets them, with their classes. Empty if it holds no images.
std::string sample_section(const Dataset& training, uint64_t seed);

std::string config_section(std::string_view yaml);

/// The whole document around `sections`.
std::string page(const Summary& summary, std::string_view sections);

}  // namespace tessera::report
