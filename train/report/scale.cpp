#include <algorithm>
#include <cmath>

#include <tessera/core/error.h>
#include <tessera/train/report/scale.h>

namespace tessera::report {
namespace {

constexpr double most_intervals = 6;
constexpr double slack = 1e-6;  // of a tick's spacing, so that rounding neither adds a tick nor loses one

/// The first of ..., 0.5, 1, 2, 5, 10, ... that reaches `least`.
double round_number(double least) {
  const double power = std::pow(10, std::floor(std::log10(least)));
  for (const double factor : {1, 2, 5}) {
    if (factor * power >= least) return factor * power;
  }
  return 10 * power;
}

}  // namespace

Scale::Scale(const Axis& axis, std::vector<double> values, double first, double last, bool round_ends)
    : logarithmic_(axis.logarithmic), first_(first), last_(last) {
  std::ranges::copy_if(axis.spans, std::back_inserter(values), [&](double value) { return can_show(axis, value); });
  if (!values.empty()) std::tie(low_, high_) = std::pair(std::ranges::min(values), std::ranges::max(values));
  if (logarithmic_) {
    low_ = values.empty() ? 0 : std::floor(std::log10(low_) + slack);
    high_ = std::max(std::ceil(std::log10(high_) - slack), low_ + 1);
    spacing_ = std::ceil((high_ - low_) / most_intervals);
    return;
  }
  if (high_ - low_ <= slack * std::abs(high_) + 1e-100) {  // a level line lies in the middle, or at 0
    const double margin = std::abs(high_) < 1e-90 ? 1 : std::abs(high_) / 10;
    if (low_ != 0) low_ -= margin;
    high_ += margin;
  }
  spacing_ = round_number((high_ - low_) / most_intervals);
  if (!round_ends) return;
  low_ = spacing_ * std::floor(low_ / spacing_ + slack);
  high_ = spacing_ * std::ceil(high_ / spacing_ - slack);
}

bool Scale::can_show(const Axis& axis, double value) {
  return std::abs(value) < 1e300 && (value > 0 || !axis.logarithmic);  // larger ones have no finite differences
}

double Scale::operator()(double value) const { return position_of(logarithmic_ ? std::log10(value) : value); }

std::vector<Scale::Tick> Scale::ticks() const {
  std::vector<Tick> ticks;
  for (auto index = static_cast<int64_t>(std::ceil(low_ / spacing_ - slack)); index <= high_ / spacing_ + slack;
       ++index) {
    ticks.push_back({position_of(index * spacing_), label_of(index * spacing_)});
  }
  return ticks;
}

std::string Scale::label_of(double level) const {
  if (logarithmic_) return std::abs(level) <= 2 ? text("{:g}", std::pow(10, level)) : text("1e{:g}", level);
  if (level == 0 || spacing_ < 500 || spacing_ >= 1e9) return text("{:.7g}", level);
  return spacing_ < 5e5 && std::abs(level) < 1e6 ? text("{:.7g}k", level / 1e3) : text("{:.7g}M", level / 1e6);
}

}  // namespace tessera::report
