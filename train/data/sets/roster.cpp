// A roster is a row of fields that each end in a zero byte, which no name has: the fingerprint, the number of classes,
// their names, and then a label and a path for each sample.
#include <algorithm>

#include <tessera/core/log.h>
#include <tessera/train/data/sets/roster.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/files/file.h>
#include <tessera/train/files/mapped_file.h>
#include <tessera/train/files/piece_writer.h>
#include <tessera/train/files/strings.h>

namespace tessera {
namespace {

std::string path_below_source(const Dataset& set, int64_t index) {
  const std::string file = set.origin(index).file;
  return file.substr(file.find_first_not_of('/', set.source().size()));
}

struct Roster {
  static constexpr int64_t gone = -1;

  struct Sample {
    int64_t label;
    int64_t present_index;  ///< In the set as it is now, or `gone`.
  };

  uint64_t fingerprint = 0;
  std::vector<std::string> classes;
  std::vector<Sample> samples;
  std::vector<std::string> lost_files;
};

/// None if the roster is damaged, or `set` is not what is left when some of its samples are lost.
std::optional<Roster> match_roster(std::string_view fields, const Dataset& set) {
  const auto next = [&] {
    const std::string_view field = fields.substr(0, fields.find('\0'));
    fields.remove_prefix(std::min(field.size() + 1, fields.size()));
    return field;
  };
  Roster roster{.fingerprint = static_cast<uint64_t>(to_integer(next()).value_or(0))};
  if (roster.fingerprint == set.fingerprint()) return std::nullopt;
  const int64_t classes = to_integer(next()).value_or(0);
  while (std::ssize(roster.classes) < classes && !fields.empty()) roster.classes.emplace_back(next());
  int64_t present = 0;
  while (!fields.empty()) {
    const int64_t label = to_integer(next()).value_or(-1);
    const std::string_view path = next();
    if (label < 0 || label >= std::ssize(roster.classes)) return std::nullopt;
    const bool found = present < set.size() && path == path_below_source(set, present);
    roster.samples.push_back({label, found ? present++ : Roster::gone});
    if (!found) roster.lost_files.push_back(std::filesystem::path(set.source()) / path);
  }
  if (present < set.size() || roster.lost_files.empty()) return std::nullopt;
  std::error_code absent;
  if (std::filesystem::exists(roster.lost_files.front(), absent)) return std::nullopt;  // the config leaves it out
  return roster;
}

class WithGaps final : public DatasetView {
 public:
  WithGaps(DatasetPointer set, Roster roster) : DatasetView(std::move(set)), roster_(std::move(roster)) {}

  int64_t size() const override { return std::ssize(roster_.samples); }
  int64_t classes() const override { return std::ssize(roster_.classes); }
  std::string class_name(int64_t label) const override { return roster_.classes[label]; }
  uint64_t fingerprint() const override { return roster_.fingerprint; }
  int64_t label(int64_t index) const override { return roster_.samples[index].label; }

  SampleOrigin origin(int64_t index) const override {
    const int64_t present = roster_.samples[index].present_index;
    return present == Roster::gone ? SampleOrigin{source(), index} : inner().origin(present);
  }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    const int64_t present = roster_.samples[index].present_index;
    if (present != Roster::gone) return inner().read(present, random, input) == no_label ? no_label : label(index);
    make_blank(layout(), input);
    return no_label;
  }

 private:
  Roster roster_;
};

}  // namespace

void write_roster(const Dataset& set, const std::filesystem::path& path) {
  replace_file(path, [&](const File& file) {
    PieceWriter pieces([&](std::string_view bytes) { file.write(bytes); });
    const auto add = [&](const std::string& field) { pieces.add(field, '\0'); };
    add(std::to_string(static_cast<int64_t>(set.fingerprint())));
    add(std::to_string(set.classes()));
    for (int64_t label = 0; label < set.classes(); ++label) add(set.class_name(label));
    for (int64_t index = 0; index < set.size(); ++index) {
      add(std::to_string(set.label(index)));
      add(path_below_source(set, index));
    }
    pieces.flush();
  });
}

DatasetPointer with_lost_samples(DatasetPointer set, const std::filesystem::path& path, const DataOptions& data,
                                 const config::Place& place) {
  std::optional<Roster> roster = match_roster(MappedFile(path).letters(), *set);
  if (!roster) return set;
  const int64_t lost = std::ssize(roster->lost_files);
  const std::string loss = text("{} of the run's {} files {} gone, such as '{}'", lost, roster->samples.size(),
                                lost == 1 ? "is" : "are", roster->lost_files.front());
  std::string settings = data.on_error == OnError::skip ? "" : " data.on_error=skip";
  if (lost > data.max_skipped) settings += text(" data.max_skipped={}", lost);
  place.require(settings.empty(), "{}. Restore what is gone, or go on without it: set{}", loss, settings);
  if (data.augmented) log_warning("Skipping what is lost: {}", loss);  // once, though a split opens the set again
  return std::make_shared<WithGaps>(std::move(set), *std::move(roster));
}

}  // namespace tessera
