#pragma once

#include <tessera/train/report/figures.h>

namespace tessera::report {

/// Maps the values of an axis to a stretch of a drawing.
class Scale {
 public:
  struct Tick {
    double position;
    std::string label;
  };

  /// Spans `values`, which `axis` must be able to show, from the position `first` to `last`. If `round_ends` is set,
  /// or the axis is logarithmic, it begins and ends at a tick.
  Scale(const Axis& axis, std::vector<double> values, double first, double last, bool round_ends);

  static bool can_show(const Axis& axis, double value);

  double operator()(double value) const;
  /// A few, at round values.
  std::vector<Tick> ticks() const;

 private:
  double position_of(double level) const { return first_ + (last_ - first_) * (level - low_) / (high_ - low_); }
  std::string label_of(double level) const;

  bool logarithmic_;
  double first_;
  double last_;
  // These are levels: values, or on a logarithmic axis their exponents.
  double low_ = 0;
  double high_ = 1;
  double spacing_ = 1;
};

}  // namespace tessera::report
