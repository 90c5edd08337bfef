#include <algorithm>
#include <cmath>
#include <numbers>

#include <tessera/train/recipe/schedule.h>

namespace tessera {
namespace {

constexpr char floor_help[] = "The last step's rate, as a share of `optimizer.lr`.";

struct Cosine {
  double floor = 0;
};

void describe(config::Section& section, Cosine& options) {
  section.key("floor", options.floor, floor_help).at_least(0).at_most(1);
}

double cosine(const Cosine& options, SchedulePoint point) {
  return std::lerp(options.floor, 1.0, (1 + std::cos(std::numbers::pi * point.of_decay)) / 2);
}

struct Poly {
  double power = 1;
  double floor = 0;
};

void describe(config::Section& section, Poly& options) {
  section.key("power", options.power, "1 is a straight line.").above(0);
  section.key("floor", options.floor, floor_help).at_least(0).at_most(1);
}

double poly(const Poly& options, SchedulePoint point) {
  return std::lerp(options.floor, 1.0, std::pow(1 - point.of_decay, options.power));
}

struct Stairs {
  std::vector<double> milestones{0.5, 0.75};
  double factor = 0.1;
};

void describe(config::Section& section, Stairs& options) {
  section.key("milestones", options.milestones, "The shares of the run after which the rate drops.").above(0).below(1);
  section.key("factor", options.factor, "What each drop multiplies the rate by.").above(0).at_most(1);
}

double stairs(const Stairs& options, SchedulePoint point) {
  const auto passed = std::ranges::count_if(options.milestones, [&](double share) { return point.of_run > share; });
  return std::pow(options.factor, passed);
}

struct Constant {};

void describe(config::Section&, Constant&) {}

const config::Catalog<double(SchedulePoint)>& decays() {
  static const auto catalog = [] {
    config::Catalog<double(SchedulePoint)> all;
    all.add<Cosine>("cosine", "Falls along half a cosine wave.", cosine);
    all.add<Poly>("poly", "Falls as a power of the share of steps that are left.", poly);
    all.add<Stairs>("step", "Drops at milestones.", stairs);
    all.add<Constant>("constant", "Stays at `optimizer.lr`.", [](const Constant&, SchedulePoint) { return 1.0; });
    return all;
  }();
  return catalog;
}

}  // namespace

double Schedule::factor(int64_t step, int64_t total_steps) const {
  const double done = static_cast<double>(step) / total_steps;
  const double warm = warmup < 1 ? warmup : warmup / total_steps;
  if (done <= warm) return done / warm;
  return decay({.of_run = done, .of_decay = (done - warm) / (1 - warm)});
}

void describe(config::Section& section, Schedule& schedule) {
  section.type(schedule.decay, decays());
  section
      .key("warmup", schedule.warmup,
           "The rate first rises in a straight line over this share of the run or, from 1 up, over this many steps.")
      .at_least(0);
}

}  // namespace tessera
