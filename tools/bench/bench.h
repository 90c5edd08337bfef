#pragma once

#include <tessera/train/cli/cli.h>

namespace tessera::bench {

/// `tessera bench [NAME ...]`.
Command command();

}  // namespace tessera::bench
