#pragma once

#include <tessera/train/report/figures.h>

namespace tessera::report {

/// One figure over the steps of a run, in bounded memory. A point stands for several consecutive values by their mean,
/// and keeps their extremes, so that a spike stays in sight. When the points run out, neighbours merge.
class History {
 public:
  static constexpr size_t most_points = 400;

  /// A value that is not finite is passed over.
  void add(int64_t step, double value);

  Curve curve(std::string name, double factor = 1) const;
  double latest() const { return latest_; }
  int64_t latest_step() const { return latest_step_; }

 private:
  struct Point {
    void absorb(const Point& other);

    int64_t count;
    double step_sum;
    double sum;
    double low;
    double high;
  };

  std::vector<Point> points_;
  int64_t values_per_point_ = 1;
  double latest_ = 0;
  int64_t latest_step_ = 0;
};

}  // namespace tessera::report
