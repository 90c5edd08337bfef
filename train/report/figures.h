// What a task can offer to the run's report, beyond its metrics. All text is shown as it is, whatever it holds.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include <tessera/train/data/image/image.h>

namespace tessera {

struct Axis {
  std::string label;
  bool logarithmic = false;   ///< Points that are not positive are then left out.
  std::vector<double> spans;  ///< Values that it reaches even if no curve does, such as 0 and 1.
};

/// A line through the points (x[i], y[i]), in their order. There may be any number: the report thins them.
struct Curve {
  std::string name;
  std::vector<double> x;
  std::vector<double> y;
  /// The edges of a band around the line, if it has one: a value for each point.
  std::vector<double> low;
  std::vector<double> high;
  std::optional<size_t> colour;  ///< A place in the page's palette. Unless set, the curve's place in its plot.
};

/// Curves on shared axes, such as the ROC curve of each verification set.
struct Plot {
  std::string title;
  Axis x;
  Axis y;
  std::vector<Curve> curves;
};

struct Picture {
  std::string name;  ///< Of letters, digits, '_' and '-'. The run folder also gets the picture as NAME.png.
  std::string caption;
  Image image;
};

struct Thumbnail {
  enum class Mark { plain, subject, right, wrong };  ///< The colour of its frame.

  std::optional<Image> image;
  std::string name;
  std::string remark;
  Mark mark = Mark::plain;
};

/// Rows of small images to be compared, such as a query and what it found.
struct Lineup {
  std::string title;
  std::string caption;
  std::vector<std::vector<Thumbnail>> rows;
};

struct Table {
  std::string title;
  std::string caption;
  std::vector<std::string> header;
  std::vector<std::vector<std::string>> rows;
};

struct Figures {
  std::vector<Plot> plots;
  std::vector<Picture> pictures;
  std::vector<Lineup> lineups;
  std::vector<Table> tables;
};

}  // namespace tessera
