#pragma once

namespace tessera {

/// The processes that share a classifier. Tessera runs as one process, so a group has one rank.
class Group {
 public:
  int rank() const { return 0; }
  int size() const { return 1; }
};

}  // namespace tessera
