#include <algorithm>
#include <cmath>

#include <tessera/train/report/history.h>

namespace tessera::report {

void History::Point::absorb(const Point& other) {
  count += other.count;
  step_sum += other.step_sum;
  sum += other.sum;
  low = std::min(low, other.low);
  high = std::max(high, other.high);
}

void History::add(int64_t step, double value) {
  if (!std::isfinite(value)) return;
  latest_ = value;
  latest_step_ = step;
  const Point point{1, static_cast<double>(step), value, value, value};
  if (!points_.empty() && points_.back().count < values_per_point_) return points_.back().absorb(point);
  if (points_.size() == most_points) {
    for (size_t pair = 0; pair < most_points / 2; ++pair) {
      points_[pair] = points_[2 * pair];
      points_[pair].absorb(points_[2 * pair + 1]);
    }
    points_.resize(most_points / 2);
    values_per_point_ *= 2;
  }
  points_.push_back(point);
}

Curve History::curve(std::string name, double factor) const {
  Curve curve{std::move(name)};
  for (const Point& point : points_) {
    curve.x.push_back(point.step_sum / point.count);
    curve.y.push_back(factor * point.sum / point.count);
    if (values_per_point_ == 1) continue;
    curve.low.push_back(factor * point.low);
    curve.high.push_back(factor * point.high);
  }
  return curve;
}

}  // namespace tessera::report
