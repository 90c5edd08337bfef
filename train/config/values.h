#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <tessera/train/config/node.h>

namespace tessera::config {

/// A file or folder, and where the config named it: `folder.place.fail("cannot open '{}'", folder.path)`.
/// A leading `~/` is the home folder, and a relative path starts at the working folder.
struct Path {
  std::filesystem::path path;
  Place place;

  bool empty() const { return path.empty(); }
};

/// How often something happens: after a number of steps (`1000`) or after a time (`30s`, `15m`, `2h`). 0 is never.
struct Interval {
  int64_t steps = 0;
  double seconds = 0;
};

/// A length of time above 0: `30s`, `15m` or `2h`.
struct Duration {
  double seconds = 0;
};

/// A size in memory: `4096`, `500MB` or `1.5GiB`.
struct Bytes {
  int64_t count = 0;
};

/// What a value, or each item of a list, must satisfy.
struct Limits {
  std::optional<double> low;
  std::optional<double> high;
  bool low_excluded = false;
  bool high_excluded = false;
  std::vector<std::string> choices;
};

/// "at least 1", "in [0, 1)", "one of cpu, cuda"; empty if there are none.
std::string to_string(const Limits& limits);

// Each scalar type has a reader, which throws an `InputError` that names the node's place, a writer whose text reads
// back as the same value, and a name for the reference page.

void read_scalar(const Node& node, const Limits& limits, bool& value);
void read_scalar(const Node& node, const Limits& limits, int64_t& value);
void read_scalar(const Node& node, const Limits& limits, int& value);
void read_scalar(const Node& node, const Limits& limits, double& value);
void read_scalar(const Node& node, const Limits& limits, std::string& value);
void read_scalar(const Node& node, const Limits& limits, Path& value);
void read_scalar(const Node& node, const Limits& limits, Interval& value);
void read_scalar(const Node& node, const Limits& limits, Duration& value);
void read_scalar(const Node& node, const Limits& limits, Bytes& value);

Node write_scalar(bool value);
Node write_scalar(int64_t value);
Node write_scalar(int value);
Node write_scalar(double value);
Node write_scalar(const std::string& value);
Node write_scalar(const Path& value);
Node write_scalar(const Interval& value);
Node write_scalar(const Duration& value);
Node write_scalar(const Bytes& value);

inline std::string scalar_name(bool) { return "boolean"; }
inline std::string scalar_name(int64_t) { return "integer"; }
inline std::string scalar_name(int) { return "integer"; }
inline std::string scalar_name(double) { return "number"; }
inline std::string scalar_name(const std::string&) { return "text"; }
inline std::string scalar_name(const Path&) { return "path"; }
inline std::string scalar_name(const Interval&) { return "interval"; }
inline std::string scalar_name(const Duration&) { return "time"; }
inline std::string scalar_name(const Bytes&) { return "size"; }

}  // namespace tessera::config
