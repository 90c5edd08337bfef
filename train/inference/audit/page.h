#pragma once

#include <tessera/train/inference/audit/audit.h>

namespace tessera {

/// The most rows that a list of the page may have.
inline constexpr int64_t most_audit_rows = 1000;

/// One HTML file that shows the first `rows` of each list as pictures. `options` made `found`, and include its labels.
std::string audit_page(const Audit& found, const AuditOptions& options, const std::string& run_name, int64_t rows);

}  // namespace tessera
