#include <algorithm>
#include <cstring>
#include <unordered_set>

#include <fnmatch.h>

#include <tessera/train/data/sets/tar/shards.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/strings.h>

namespace tessera::tar {
namespace {

namespace fs = std::filesystem;
using Paths = std::vector<fs::path>;

constexpr int64_t max_shards = 1'000'000;

bool is_there(const fs::path& path) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(path, absent));
}

/// What "0000..0099" or "a,b" stands for between braces. As in a shell, a leading zero pads all numbers to one width.
std::vector<std::string> alternatives(std::string_view inside, const config::Place& place) {
  std::vector<std::string> words;
  if (inside.find(',') != std::string_view::npos) {
    for (size_t begin = 0; begin <= inside.size(); begin += words.back().size() + 1) {
      words.emplace_back(inside.substr(begin, inside.find(',', begin) - begin));
    }
    return words;
  }
  const size_t dots = inside.find("..");
  const std::string_view from = inside.substr(0, dots);
  const std::string_view to = dots == std::string_view::npos ? "" : inside.substr(dots + 2);
  place.require(is_numeral(from) && is_numeral(to) && to_integer(from) && to_integer(to),
                "expected a range such as {{0000..0099}} or a list such as {{a,b}}, but the braces hold {}",
                excerpt(inside));
  const int64_t first = *to_integer(from);
  const int64_t steps = *to_integer(to) - first;
  place.require(std::abs(steps) < max_shards, "names more than {} shards", max_shards);
  const auto is_padded = [](std::string_view number) { return number.size() > 1 && number.front() == '0'; };
  const size_t width = is_padded(from) || is_padded(to) ? std::max(from.size(), to.size()) : 1;
  for (int64_t step = 0; step <= std::abs(steps); ++step) {
    words.push_back(text("{:0{}}", first + (steps < 0 ? -step : step), width));
  }
  return words;
}

std::vector<std::string> expand_braces(std::string_view pattern, const config::Place& place) {
  std::vector<std::string> names{""};
  for (size_t open = 0; (open = pattern.find('{')) != std::string_view::npos;) {
    const size_t close = pattern.find_first_of("{}", open + 1);
    place.require(close != std::string_view::npos && pattern[close] == '}',
                  "has a brace that is nested, or not closed");
    const std::vector<std::string> words = alternatives(pattern.substr(open + 1, close - open - 1), place);
    place.require(std::ssize(names) * std::ssize(words) <= max_shards, "names more than {} shards", max_shards);
    for (const std::string& start : std::exchange(names, {})) {
      for (const std::string& word : words) names.push_back(text("{}{}{}", start, pattern.substr(0, open), word));
    }
    pattern.remove_prefix(close + 1);
  }
  for (std::string& name : names) name += pattern;
  return names;
}

/// What `folder` holds under names that `wildcard` matches, but for hidden ones.
Paths matches_in(const fs::path& folder, const fs::path& wildcard, const config::Place& place) {
  Paths found;
  std::error_code error;
  for (fs::directory_iterator entry("." / folder, error), end; entry != end; entry.increment(error)) {
    const fs::path name = entry->path().filename();
    if (::fnmatch(wildcard.c_str(), name.c_str(), FNM_PERIOD) == 0) found.push_back(folder / name);
  }
  place.require(!error || error == std::errc::not_a_directory, "cannot read the folder '{}': {}", folder,
                error.message());
  std::ranges::sort(found, [](const fs::path& a, const fs::path& b) { return ::strverscmp(a.c_str(), b.c_str()) < 0; });
  return found;
}

/// A name that exists is taken as it is, whatever letters it has.
Paths expand_wildcards(const fs::path& root, const fs::path& pattern, const config::Place& place) {
  Paths paths{root};
  bool is_wild = false;
  for (const fs::path& part : pattern) {
    const bool has_wildcard = part.native().find_first_of("*?[") != std::string::npos;
    for (const fs::path& above : std::exchange(paths, {})) {
      if (is_there(above / part) || (!has_wildcard && !is_wild)) {
        paths.push_back(above / part);
      } else if (has_wildcard) {
        std::ranges::move(matches_in(above, part, place), std::back_inserter(paths));
      }
    }
    is_wild = is_wild || has_wildcard;
  }
  place.require(!paths.empty(), "no file matches '{}'", root / pattern);
  return paths;
}

/// A compressed shard counts unless it has been unpacked, so that it is refused and not silently left out.
Paths shards_in(const fs::path& folder, const config::Place& place) {
  constexpr std::string_view packed[] = {".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".tar.zst", ".tar.lz4"};
  Paths shards = matches_in(folder, "*", place);
  std::erase_if(shards, [&](const fs::path& path) {
    const std::string name = lowercase(path.native());
    for (const std::string_view ending : packed) {
      if (name.ends_with(ending)) return is_there(path.native().substr(0, name.size() - ending.size()) + ".tar");
    }
    return !name.ends_with(".tar");
  });
  place.require(!shards.empty(), "the folder '{}' has no .tar files. Shards in folders below it are named as in '{}'.",
                folder, folder / "*" / "*.tar");
  return shards;
}

}  // namespace

Paths find_shards(const config::Path& pattern) {
  const config::Place& place = pattern.place;
  // The part that exists is no pattern, so the folders above the data may have braces in their names.
  fs::path root;
  fs::path rest;
  for (const fs::path& part : pattern.path) (rest.empty() && is_there(root / part) ? root : rest) /= part;
  place.require(rest.native().find("::") == std::string::npos,
                "patterns cannot be joined by '::'. List them in braces, as in {{a,b}}-*.tar.");
  place.require(!rest.native().starts_with("pipe:") && rest.native().find(":/") == std::string::npos,
                "'{}' is an address or a command, but shards must be files. Download them, or mount their store.",
                pattern.path);

  Paths shards;
  for (const std::string& name : expand_braces(rest.native(), place)) {
    for (const fs::path& path : expand_wildcards(root, name, place)) {
      std::error_code error;
      const bool is_folder = fs::is_directory(path, error);
      place.require(!error, "cannot open '{}': {}", path, error.message());
      std::ranges::move(is_folder ? shards_in(path, place) : Paths{path}, std::back_inserter(shards));
      place.require(std::ssize(shards) <= max_shards, "names more than {} shards", max_shards);
    }
  }
  std::unordered_set<std::string_view> seen;
  for (const fs::path& shard : shards) place.require(seen.insert(shard.native()).second, "names '{}' twice", shard);
  return shards;
}

}  // namespace tessera::tar
