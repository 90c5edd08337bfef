#include <algorithm>
#include <cmath>
#include <ranges>

#include <tessera/core/error.h>
#include <tessera/train/report/chart.h>
#include <tessera/train/report/html.h>
#include <tessera/train/report/scale.h>

namespace tessera::report {
namespace {

// The drawing, and the edges of the area within it that holds the curves.
constexpr double width = 400;
constexpr double height = 236;
constexpr double left = 48;
constexpr double right = 386;
constexpr double top = 10;
constexpr double bottom = 198;

constexpr size_t colours = 8;  // as many as the style sheet has
constexpr size_t most_points = 1000;
constexpr size_t most_dots = 24;
constexpr size_t most_readouts = 12;
constexpr int strip_count = 36;

/// The points of `curve` that the plot's axes can show.
Curve showable(const Plot& plot, const Curve& curve) {
  const size_t count = curve.x.size();
  const bool banded = !curve.low.empty();
  require(curve.y.size() == count && curve.low.size() == (banded ? count : 0) && curve.high.size() == curve.low.size(),
          "the curve '{}' of '{}' needs as many values of y as of x, and of low and high too or none", curve.name,
          plot.title);
  const auto fits = [&](double y) { return Scale::can_show(plot.y, y); };
  Curve kept{curve.name};
  for (size_t i = 0; i < count; ++i) {
    if (!Scale::can_show(plot.x, curve.x[i]) || !fits(curve.y[i])) continue;
    kept.x.push_back(curve.x[i]);
    kept.y.push_back(curve.y[i]);
    if (!banded) continue;
    kept.low.push_back(fits(curve.low[i]) ? curve.low[i] : curve.y[i]);
    kept.high.push_back(fits(curve.high[i]) ? curve.high[i] : curve.y[i]);
  }
  return kept;
}

std::vector<double> joined(const std::vector<Curve>& curves,
                           std::initializer_list<std::vector<double> Curve::*> parts) {
  std::vector<double> all;
  for (const Curve& curve : curves) {
    for (const auto part : parts) all.insert(all.end(), (curve.*part).begin(), (curve.*part).end());
  }
  return all;
}

class Drawing {
 public:
  Drawing(const Plot& plot, std::vector<Curve> curves)
      : curves_(std::move(curves)),
        x_(plot.x, joined(curves_, {&Curve::x}), left, right, false),
        y_(plot.y, joined(curves_, {&Curve::y, &Curve::low, &Curve::high}), bottom, top, true) {}

  std::string grid() const {
    std::string svg;
    for (const auto& [y, label] : y_.ticks()) {
      svg += text(R"(<path class="grid" d="M{} {:.1f}H{}"/><text class="y" x="{}" y="{:.1f}">{}</text>)", left, y,
                  right, left - 7, y + 3.5, label);
    }
    for (const auto& [x, label] : x_.ticks()) {
      svg += text(R"(<path class="grid" d="M{0:.1f} {1}v4"/><text x="{0:.1f}" y="{2}">{3}</text>)", x, bottom,
                  bottom + 16, label);
    }
    return svg;
  }

  std::string lines() const {
    std::string svg;
    for (const Curve& curve : curves_) svg += text(R"(<g class="c{}">{}</g>)", *curve.colour, line(curve));
    return svg;
  }

  /// Strips side by side, each of which gives every curve's nearest point while the pointer is on it.
  std::string strips() const {
    constexpr double pitch = (right - left) / strip_count;
    std::string svg;
    for (int strip = 0; strip < strip_count; ++strip) {
      svg += text(R"(<g class="strip"><rect x="{:.1f}" y="{}" width="{:.1f}" height="{}"/>)", left + strip * pitch, top,
                  pitch, bottom - top);
      for (size_t index = 0; index < std::min(curves_.size(), most_readouts); ++index) {
        svg += readout(index, left + (right - left) * strip / (strip_count - 1));
      }
      svg += "</g>";
    }
    return svg;
  }

 private:
  /// The points that lie apart in the drawing, by a distance that grows until they are few.
  std::vector<size_t> thinned(const Curve& curve) const {
    for (double least = 0.5;; least *= 2) {
      std::vector<size_t> kept;
      for (size_t i = 0; i < curve.x.size(); ++i) {
        if (kept.empty() || i + 1 == curve.x.size() ||
            std::hypot(x_(curve.x[i]) - x_(curve.x[kept.back()]), y_(curve.y[i]) - y_(curve.y[kept.back()])) >= least) {
          kept.push_back(i);
        }
      }
      if (kept.size() <= most_points) return kept;
    }
  }

  std::string line(const Curve& curve) const {
    const std::vector<size_t> kept = thinned(curve);
    const auto points = [&](const std::vector<double>& y, const auto& order) {
      std::string list;
      for (const size_t i : order) list += text("{:.1f},{:.1f} ", x_(curve.x[i]), y_(y[i]));
      return list;
    };
    std::string svg = text(R"(<polyline points="{}"/>)", points(curve.y, kept));
    if (!curve.low.empty()) {
      svg +=
          text(R"(<polygon points="{}{}"/>)", points(curve.high, kept), points(curve.low, std::views::reverse(kept)));
    }
    if (kept.size() > most_dots) return svg;
    for (const size_t i : kept) svg += dot(curve, i, 2.4);
    return svg;
  }

  std::string dot(const Curve& curve, size_t point, double radius) const {
    return text(R"(<circle cx="{:.1f}" cy="{:.1f}" r="{}"/>)", x_(curve.x[point]), y_(curve.y[point]), radius);
  }

  std::string readout(size_t index, double position) const {
    const Curve& curve = curves_[index];
    if (curve.x.empty()) return "";
    const auto distance = [&](double x) { return std::abs(x_(x) - position); };
    const size_t point = std::ranges::min_element(curve.x, {}, distance) - curve.x.begin();
    return text(R"(<g class="c{}">{}<text x="{}" y="{}">{} at {}</text></g>)", *curve.colour, dot(curve, point, 3.6),
                (left + right) / 2, top + 14 * (index + 1), rounded(curve.y[point]), rounded(curve.x[point]));
  }

  std::vector<Curve> curves_;
  Scale x_;
  Scale y_;
};

}  // namespace

std::string chart_element(const Plot& plot) {
  std::vector<Curve> curves;
  std::string legend;
  for (const Curve& curve : plot.curves) {
    const size_t colour = curve.colour.value_or(curves.size()) % colours;
    curves.emplace_back(showable(plot, curve)).colour = colour;
    if (!curve.name.empty()) legend += text(R"(<bdi class="key c{}">{}</bdi>)", colour, escaped(curve.name));
  }
  const Drawing drawing(plot, std::move(curves));
  const std::string labels =
      text(R"svg(<text x="{}" y="{}">{}</text><text transform="translate(10 {})rotate(-90)">{}</text>)svg",
           (left + right) / 2, height - 4, escaped(plot.x.label), (top + bottom) / 2, escaped(plot.y.label));
  return text(R"(<figure class="card"><figcaption><h3>{0}</h3>{1}</figcaption>)"
              R"(<svg viewBox="0 0 {2} {3}" role="img" aria-label="{0}">{4}{5}{6}{7}</svg></figure>)"
              "\n",
              escaped(plot.title), legend, width, height, drawing.grid(), labels, drawing.lines(), drawing.strips());
}

}  // namespace tessera::report
