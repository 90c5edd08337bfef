#pragma once

#include <tessera/train/files/place.h>
#include <tessera/train/recipe/task.h>
#include <tessera/train/utilities/temperature.h>

namespace tessera {

/// docs/config.md says what each key means.
struct GazeOptions {
  int64_t patch = 4;
  int64_t glimpses = 6;
  int64_t width = 512;
  int64_t depth = 1;
  int64_t samples = 8;
  double cost = 0.01;
  double gamma = 0.5;
  double entropy = 0.015;
  TemperatureSchedule temperature{.temp_start = 2, .temp_end = 0.25};

  config::Place patch_place;
  config::Place glimpses_place;
};

void describe(config::Section& section, GazeOptions& options);

/// Learns where to look: a policy picks a few patches of an image in turn, and a classifier sees only those.
std::unique_ptr<Task> make_gaze_task(const GazeOptions& options, const TaskContext& context);

}  // namespace tessera
