// Samples side by side, and tables, as HTML.
#pragma once

#include <tessera/train/data/dataset.h>
#include <tessera/train/report/figures.h>

namespace tessera::report {

/// Whether the samples are images that a page can show.
bool has_images(const Dataset& set);

/// A sample as the network gets it, under the name of its class. It has no image if there is none to read.
Thumbnail thumbnail_of(const Dataset& set, int64_t sample, std::string remark, Thumbnail::Mark mark = {});

/// Each has at most about `bytes`. Images shrink to fit, and the rows that still do not are left out.
std::string lineup_element(const Lineup& lineup, size_t bytes);
std::string table_element(const Table& table, size_t bytes);

}  // namespace tessera::report
