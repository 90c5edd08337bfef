#include <algorithm>
#include <unordered_map>

#include <tessera/train/config/spelling.h>
#include <tessera/train/data/sets/list/columns.h>
#include <tessera/train/data/sets/pairs/formats.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/rows.h>

namespace tessera {
namespace {

using list::Fields;

struct NamedPair {
  std::string first;
  std::string second;
  bool same;
  bool lfw;
};

std::optional<bool> to_flag(const std::string& field) {
  const std::string word = lowercase(field);
  if (word == "1" || word == "1.0" || word == "true") return true;
  if (word == "0" || word == "0.0" || word == "false") return false;
  return std::nullopt;
}

std::optional<NamedPair> to_pair(const Fields& fields) {
  if (fields.size() < 3 || fields.size() > 4 || std::ranges::count(fields, "") > 0) return std::nullopt;
  const std::optional<int64_t> first = to_integer(fields[1]);
  const std::optional<int64_t> second = to_integer(fields.back());
  if (first && second) {
    const auto path = [](const std::string& name, int64_t number) { return text("{0}/{0}_{1:04}.jpg", name, number); };
    const bool same = fields.size() == 3;
    return NamedPair{path(fields[0], *first), path(fields[same ? 0 : 2], *second), same, true};
  }
  if (fields.size() != 3) return std::nullopt;
  if (const std::optional<bool> same = to_flag(fields[2])) return NamedPair{fields[0], fields[1], *same, false};
  if (const std::optional<bool> same = to_flag(fields[0])) return NamedPair{fields[1], fields[2], *same, false};
  return std::nullopt;
}

/// The one that makes a pair of the earliest line.
char separator_of(const TextFile& file) {
  constexpr int lines_to_try = 20;
  std::pair best(lines_to_try + 1, blanks);
  for (const char separator : {'\t', ',', ';', blanks}) {
    try {
      for (RowReader rows(file, separator); rows.next() && rows.number() < best.first;) {
        if (to_pair(rows.fields())) best = {rows.number(), separator};
      }
    } catch (const InputError&) {
      continue;  // quotes that make no sense with this one
    }
  }
  return best.second;
}

/// The pairs that LFW's first line, `folds pairs_per_fold` or just `pairs`, promises: so many of each kind.
std::optional<int64_t> promised_pairs(const Fields& fields) {
  if (fields.size() > 2) return std::nullopt;
  int64_t pairs = 2;
  for (const std::string& field : fields) {
    const std::optional<int64_t> factor = to_integer(field);
    if (!factor || *factor < 0 || *factor > 1'000'000'000) return std::nullopt;
    pairs *= *factor;
  }
  return pairs;
}

/// A title or the names of columns, as opposed to a faulty pair, which has a number or the name of an image.
bool is_heading(const Fields& fields) {
  return std::ranges::none_of(fields, list::has_image_extension) && (fields.size() < 2 || !to_integer(fields[1]));
}

std::string fault_in(const Fields& fields) {
  if (fields.size() > 3) return text("{} fields. Drop the others, or put a path with spaces in quotes.", fields.size());
  if (fields.size() < 3 || std::ranges::count(fields, "") > 0) {
    return "a field missing in " + excerpt(config::join(fields));
  }
  return text("{} in place of 0 or 1", excerpt(fields[2]));
}

}  // namespace

PairList parse_pair_list(const TextFile& file) {
  PairList list;
  std::unordered_map<std::string, int64_t> numbers;
  std::optional<int64_t> promised;
  for (RowReader rows(file, separator_of(file)); rows.next();) {
    const auto number_of = [&](const std::string& path) {
      const auto [entry, fresh] = numbers.try_emplace(path, std::ssize(list.images));
      if (fresh) list.images.push_back({path, rows.number()});
      return entry->second;
    };
    const Fields& fields = rows.fields();
    if (trimmed(rows.line()).starts_with("# ")) continue;
    if (const std::optional<NamedPair> pair = to_pair(fields)) {
      list.pairs.push_back({number_of(pair->first), number_of(pair->second), pair->same});
      list.lfw = list.lfw || pair->lfw;
    } else if (list.pairs.empty() && !promised && promised_pairs(fields)) {
      promised = promised_pairs(fields);
    } else if (!list.pairs.empty() || !is_heading(fields)) {
      rows.place().require(!list.lfw && !promised, "expected 'name i j' or 'name i name j', but found {}",
                           excerpt(rows.line()));
      rows.place().fail("expected 'path path 0|1', but found {}", fault_in(fields));
    }
  }
  const config::Place whole{file.source()};
  whole.require(!list.pairs.empty(), "it has no lines of 'path path 0|1', or of LFW's 'name i j' and 'name i name j'");
  whole.require(!list.lfw || promised.value_or(list.pairs.size()) == std::ssize(list.pairs),
                "its first line promises {} pairs, but it has {}", promised.value_or(0), list.pairs.size());
  return list;
}

}  // namespace tessera
