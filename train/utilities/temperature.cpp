#include <cmath>

#include <tessera/train/config/section.h>
#include <tessera/train/utilities/temperature.h>

namespace tessera {

void describe(config::Section& section, TemperatureSchedule& schedule) {
  section.key("mode", schedule.mode, "`exp` changes it by the same factor at every step.").one_of({"exp"});
  section.key("temp_start", schedule.temp_start, "The temperature at the start of the run.").above(0);
  section.key("temp_end", schedule.temp_end, "The temperature at its end.").above(0);
}

double scheduled_temperature(int64_t step, int64_t total, const TemperatureSchedule& schedule) {
  const auto& [mode, start, end] = schedule;
  require(mode == "exp", "scheduled_temperature: unknown mode '{}'. The known modes are: exp.", mode);
  require(start > 0 && end > 0, "scheduled_temperature: the temperatures are {} and {}, but must be above 0", start,
          end);
  require(step >= 0 && total >= 0, "scheduled_temperature: got step {} of {}, but neither can be negative", step,
          total);
  return step >= total ? end : start * std::pow(end / start, static_cast<double>(step) / total);
}

}  // namespace tessera
