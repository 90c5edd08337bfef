#pragma once

#include <tessera/train/report/figures.h>

namespace tessera::report {

/// A `figure` element with the plot as SVG. Its size does not grow with the number of points. It shows the values under
/// the pointer by the style sheet alone, so the page needs no script.
std::string chart_element(const Plot& plot);

}  // namespace tessera::report
