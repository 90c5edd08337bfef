#pragma once

#include <tessera/distributed/group.h>

namespace tessera {

/// Warns if a launcher has bound some rank to one core of a host that has more. Every rank calls it.
void warn_of_tight_binding(const Group& group);

}  // namespace tessera
