#pragma once

#include <cstdint>
#include <string>

namespace tessera {

namespace config {
class Section;
}

struct TemperatureSchedule {
  std::string mode = "exp";
  double temp_start = 1;
  double temp_end = 1;
};

void describe(config::Section& section, TemperatureSchedule& schedule);

/// In mode `exp`, temp_start * (temp_end / temp_start)^(step / total), and `temp_end` from step `total` on.
double scheduled_temperature(int64_t step, int64_t total, const TemperatureSchedule& schedule);

}  // namespace tessera
