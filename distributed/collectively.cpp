#include <algorithm>
#include <sstream>

#include <tessera/distributed/collectively.h>

namespace tessera {
namespace {

template <class Kind>
struct SharedError : Kind, SharedFailure {
  SharedError(const std::string& message, std::string origin) : Kind(message), SharedFailure{std::move(origin)} {}
};

// A rank reports success with no text, and an error with one of these and then its message.
constexpr char input_fault = 'I';
constexpr char other_fault = 'E';

void throw_first_fault(const std::vector<std::string>& reports) {
  const auto first = std::ranges::find_if(reports, [](const std::string& report) { return !report.empty(); });
  if (first == reports.end()) return;
  const bool alike = std::ranges::count(reports, *first) == std::ssize(reports);
  const std::string origin = alike ? "every rank" : text("rank {}", first - reports.begin());
  if (first->front() == input_fault) throw SharedError<InputError>(first->substr(1), origin);
  throw SharedError<Error>(first->substr(1), origin);
}

using NamedValues = std::map<std::string, std::string>;

std::string to_lines(const NamedValues& values) {
  std::string lines;
  for (const auto& [name, value] : values) lines += text("{}\n{}\n", name, value);
  return lines;
}

NamedValues from_lines(const std::string& lines) {
  NamedValues values;
  std::istringstream stream(lines);
  for (std::string name; std::getline(stream, name);) std::getline(stream, values[name]);
  return values;
}

}  // namespace

void run_collectively(const Group& group, const std::function<void()>& work) {
  if (group.size() == 1) return work();
  std::exception_ptr own_error;
  std::string report;
  try {
    work();
  } catch (const SharedFailure&) {
    throw;
  } catch (const std::exception& error) {
    own_error = std::current_exception();
    report = text("{}{}", dynamic_cast<const InputError*>(&error) != nullptr ? input_fault : other_fault, error.what());
  }

  std::vector<std::string> reports;
  try {
    reports = group.all_gather_text(report);
  } catch (const Error&) {  // the others may be in a collective that this rank's error made it skip
    std::rethrow_exception(own_error ? own_error : std::current_exception());
  }
  throw_first_fault(reports);
}

void on_first_rank(const Group& group, const std::function<void()>& work) {
  run_collectively(group, [&] {
    if (group.rank() == 0) work();
  });
}

std::string text_from_first_rank(const Group& group, const std::function<std::string()>& work) {
  std::string own;
  on_first_rank(group, [&] { own = work(); });
  return group.all_gather_text(own).front();
}

std::vector<int64_t> sum_over_ranks(const Group& group, const std::vector<int64_t>& counts) {
  return group.all_reduce(from_values(counts)).to_vector<int64_t>();
}

void require_agreement(const Group& group, std::string_view subject, const NamedValues& values) {
  const std::vector<std::string> all = group.all_gather_text(to_lines(values));
  run_collectively(group, [&] {
    for (int rank = 1; rank < group.size(); ++rank) {
      if (all[rank] == all[0]) continue;
      const NamedValues first = from_lines(all[0]);
      for (const auto& [name, value] : from_lines(all[rank])) {
        if (!first.contains(name)) continue;  // it follows from another difference, such as of a `type`
        require<InputError>(first.at(name) == value,
                            "the ranks have different {}: {} is {} on rank 0, but {} on rank {}", subject, name,
                            first.at(name), value, rank);
      }
      fail<InputError>("ranks 0 and {} know different keys. Run one build on all.", rank);
    }
  });
}

std::string with_origin(const Group& group, const std::exception& error) {
  if (group.size() == 1) return error.what();
  const auto* shared = dynamic_cast<const SharedFailure*>(&error);
  return text("{}: {}", shared != nullptr ? shared->origin : text("rank {}", group.rank()), error.what());
}

}  // namespace tessera
