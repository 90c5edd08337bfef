#pragma once

#include <tessera/train/evaluation/mistakes.h>
#include <tessera/train/report/figures.h>

namespace tessera::report {

/// Adds the examples, if they are of images, and the confused classes. `set_name` may be empty.
void draw_mistakes(const Mistakes& mistakes, const std::string& set_name, Figures& figures);

}  // namespace tessera::report
