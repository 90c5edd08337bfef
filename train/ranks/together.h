// Ranks that take different turns wait for each other for ever. These calls make them all take the same one.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include <tessera/distributed/group.h>

namespace tessera {

/// A second base of the errors that every rank is known to have thrown, so that one rank can speak for all.
struct SharedFailure {
  std::string origin;  ///< Where it arose: "rank 2", or "every rank".
};

/// Runs `work`, and waits for the other ranks to run theirs. If it throws on any, the lowest such rank's message is
/// thrown on all, as an `InputError` or else an `Error`, which in a group of several is also a `SharedFailure`.
void together(const Group& group, const std::function<void()>& work);

/// The same, for `work` that only rank 0 does.
void on_first_rank(const Group& group, const std::function<void()>& work);

/// Each of the `counts`, summed over the ranks' hosts.
std::vector<int64_t> sum_over_ranks(const Group& group, const std::vector<int64_t>& counts);

/// The error's message, which in a group of several begins with where it arose: "rank 2: ...".
std::string with_origin(const Group& group, const std::exception& error);

}  // namespace tessera
