// Ranks that take different turns wait for each other for ever. These calls make them all take the same one.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include <tessera/distributed/group.h>

namespace tessera {

/// A second base of the errors that every rank is known to have thrown, so that one rank can speak for all.
struct SharedFailure {
  std::string origin;  ///< Where it arose: "rank 2", or "every rank".
};

/// Runs `work`, and waits for the other ranks to run theirs. If it throws on any, the lowest such rank's message is
/// thrown on all, as an `InputError` or else an `Error`, which in a group of several is also a `SharedFailure`.
void run_collectively(const Group& group, const std::function<void()>& work);

/// The same, and gives what this rank's `work` returned.
template <class Work>
  requires(!std::is_void_v<std::invoke_result_t<const Work&>>)
auto run_collectively(const Group& group, const Work& work) {
  std::optional<std::invoke_result_t<const Work&>> result;
  run_collectively(group, [&] { result.emplace(work()); });
  return *std::move(result);
}

/// The same, for `work` that only rank 0 does.
void on_first_rank(const Group& group, const std::function<void()>& work);

/// The same, and gives every rank the text that `work` returned.
std::string text_from_first_rank(const Group& group, const std::function<std::string()>& work);

/// Each of the `counts`, summed over the ranks' hosts.
std::vector<int64_t> sum_over_ranks(const Group& group, const std::vector<int64_t>& counts);

/// Throws `InputError` on every rank unless all give the same `values`. The message names the first that differs, as
/// one of the ranks' `subject`, such as "configs".
void require_agreement(const Group& group, std::string_view subject, const std::map<std::string, std::string>& values);

/// The error's message, which in a group of several begins with where it arose: "rank 2: ...".
std::string with_origin(const Group& group, const std::exception& error);

}  // namespace tessera
