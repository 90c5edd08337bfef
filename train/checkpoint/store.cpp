#include <algorithm>
#include <charconv>
#include <iterator>
#include <sstream>

#include <tessera/core/error.h>
#include <tessera/core/log.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/checkpoint/store.h>
#include <tessera/train/config/section.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/files/file.h>
#include <tessera/train/files/strings.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view step_prefix = "step-";
constexpr std::string_view partial_suffix = ".partial";

fs::path partial_of(const fs::path& checkpoint) { return text("{}{}", checkpoint, partial_suffix); }

/// The steps, in rising order, that have a folder named exactly `step-N` and then `suffix`.
std::vector<int64_t> steps_in(const fs::path& folder, std::string_view suffix) {
  std::vector<int64_t> found;
  if (!fs::exists(folder)) return found;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int64_t step = -1;
    if (name.starts_with(step_prefix)) std::from_chars(&name[step_prefix.size()], name.data() + name.size(), step);
    if (step >= 0 && name == text("{}{}{}", step_prefix, step, suffix) && entry.is_directory()) found.push_back(step);
  }
  std::ranges::sort(found);
  return found;
}

/// Removes a checkpoint's files, and then the folder if that emptied it. A link leads to files that are not this run's.
void discard(const fs::path& folder) {
  std::error_code ignored;  // what stays behind only takes space
  if (!fs::is_directory(fs::symlink_status(folder, ignored))) return;
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (is_checkpoint_file(entry.path().filename())) files.push_back(entry.path());
  }
  for (const fs::path& file : files) fs::remove(file, ignored);
  fs::remove(folder, ignored);
}

/// Gives up the name first, so that a kill cannot leave half a checkpoint under it. One that also holds someone else's
/// files keeps its name, for their sake.
void retire(const fs::path& checkpoint) {
  std::error_code error;
  const fs::directory_iterator entries(checkpoint, error);
  const auto is_own = [](const fs::directory_entry& entry) { return is_checkpoint_file(entry.path().filename()); };
  const bool moves = !fs::is_symlink(checkpoint, error) && std::all_of(begin(entries), end(entries), is_own);
  if (moves) fs::rename(checkpoint, partial_of(checkpoint), error);
  discard(moves && !error ? partial_of(checkpoint) : checkpoint);
}

void make_folder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  require(!error, "cannot create the folder '{}': {}", folder, error.message());
}

/// At least `spare` checkpoints would go if only the last and the best were kept.
void require_free_space(const fs::path& folder, int64_t tensor_bytes, int64_t spare) {
  const int64_t needed = tensor_bytes + tensor_bytes / 64 + (1 << 20);  // with headers, names and the manifest
  std::error_code unknown;
  const fs::space_info space = fs::space(folder, unknown);
  if (unknown || space.capacity == 0) return;  // some network file systems do not say
  if (std::cmp_greater_equal(space.available, needed)) return;
  const auto available = static_cast<int64_t>(space.available);
  fail("it needs {}, but '{}' has {} free. Make room{}", format_bytes(needed), folder, format_bytes(available),
       available + spare * tensor_bytes >= needed ? ", or set train.keep_checkpoints=1" : "");
}

}  // namespace

fs::path CheckpointStore::folder_of(int64_t step) const { return folder_ / text("{}{}", step_prefix, step); }

std::vector<int64_t> CheckpointStore::steps() const { return steps_in(folder_, ""); }

/// Rank 0's, since a run in progress may save or delete between one rank's look and another's.
std::vector<int64_t> CheckpointStore::agreed_steps() const {
  std::istringstream numbers(text_from_first_rank(group_, [&] {
    std::string line;
    for (const int64_t step : steps()) line += text("{} ", step);
    return line;
  }));
  return {std::istream_iterator<int64_t>(numbers), std::istream_iterator<int64_t>()};
}

Checkpoint CheckpointStore::open(int64_t step) const {
  const std::vector<int64_t> saved = agreed_steps();
  require<InputError>(std::ranges::binary_search(saved, step),
                      "{}: there is no checkpoint of step {}; the saved steps are {}", folder_, step, saved);
  Checkpoint checkpoint(folder_of(step), group_, check_);
  require<DamagedCheckpoint>(checkpoint.manifest().step == step, "{}: it holds step {}", checkpoint.folder(),
                             checkpoint.manifest().step);
  return checkpoint;
}

std::optional<Checkpoint> CheckpointStore::open_last() const {
  for (std::vector<int64_t> left = agreed_steps(); !left.empty(); left.pop_back()) {
    try {
      return open(left.back());
    } catch (const DamagedCheckpoint& damage) {
      require<InputError>(left.size() > 1, "{}. No sound checkpoint is left{}.", damage.what(),
                          check_ == Checkpoint::Check::everything ? "; to start afresh, choose another output" : "");
      log_warning("{}. Falling back to the checkpoint before it.", damage.what());
    }
  }
  return std::nullopt;
}

std::optional<BestRecord> CheckpointStore::best() const {
  const std::string yaml =
      text_from_first_rank(group_, [&] { return fs::exists(best_file()) ? read_whole_file(best_file()) : ""; });
  if (yaml.empty()) return std::nullopt;
  const BestRecord record = parse_best_record(yaml, best_file());
  return std::ranges::binary_search(agreed_steps(), record.step) ? std::optional(record) : std::nullopt;
}

void CheckpointStore::mark_best(const BestRecord& record) const {
  on_first_rank(group_, [&] { replace_file(best_file(), to_yaml(record)); });
}

bool CheckpointStore::is_new_best(const BestRecord& candidate, bool lowest_is_best) const {
  const std::optional<BestRecord> before = best();
  if (!before) return true;
  if (before->basis == candidate.basis)
    return lowest_is_best ? candidate.value < before->value : candidate.value > before->value;
  log_warning("Step {} is no longer the best: its {} was measured in another way", before->step, before->metric);
  return true;
}

void CheckpointStore::save(const Manifest& manifest, const TrainingState& state, const Dataset& training) const {
  // A name is never used twice, since a host may still remember where it led before the renaming.
  const fs::path partial = partial_of(folder_of(manifest.step));
  const auto stage = [&](bool takes_part, const std::function<void()>& work) {
    run_collectively(group_, [&] {
      try {
        if (takes_part) work();
      } catch (const std::exception& cause) {
        fail("cannot save step {}: {}. Earlier checkpoints are untouched.", manifest.step, cause.what());
      }
    });
  };
  const bool leads = group_.rank() == 0;
  const bool sharded = !state.shard.empty();
  try {
    stage(leads, [&] {
      make_folder(folder_);
      discard_partial_saves();
      const int64_t spare = std::ssize(steps()) - (fs::exists(best_file()) ? 2 : 1);
      require_free_space(folder_, state.bytes(group_.size()), std::max<int64_t>(spare, 0));
      make_folder(partial);
    });
    FileRecord own;
    stage(sharded, [&] { own = write_shard(partial, state.shard, training.classes(), group_); });
    const std::vector<FileRecord> shards = sharded ? gather_shard_records(own, group_) : std::vector<FileRecord>{};
    stage(leads, [&] {
      complete_checkpoint(partial, manifest, state, shards, training);
      fs::rename(partial, folder_of(manifest.step));
      File(folder_, File::Mode::read).sync();
    });
  } catch (const Error&) {
    if (leads) discard(partial);
    throw;
  }
}

void CheckpointStore::keep_last(int64_t count) const {
  const std::optional<BestRecord> spared = best();
  if (group_.rank() != 0) return;
  const std::vector<int64_t> saved = steps();
  for (int64_t i = 0; i + count < std::ssize(saved); ++i) {
    if (!spared || saved[i] != spared->step) retire(folder_of(saved[i]));
  }
}

void CheckpointStore::continue_from(int64_t step, std::optional<int64_t> keep) const {
  const std::optional<BestRecord> record = best();
  on_first_rank(group_, [&] {
    if (!fs::exists(folder_)) return;
    discard_partial_saves();
    if (!record || record->step > step) fs::remove(best_file());  // or it would vouch for that step's next checkpoint
    for (const int64_t later : steps()) {
      if (later <= step) continue;
      fs::path aside = folder_of(later);
      while (fs::exists(aside)) aside += ".damaged";
      fs::rename(folder_of(later), aside);
    }
  });
  if (keep) keep_last(*keep);
  on_first_rank(group_, [&] {
    if (!fs::exists(folder_)) return;
    make_folder(partial_of(folder_of(step)));  // if no save can succeed, it is better known before the work than after
    discard_partial_saves();
  });
}

void CheckpointStore::discard_partial_saves() const {
  for (const int64_t step : steps_in(folder_, partial_suffix)) discard(partial_of(folder_of(step)));
}

static void describe(config::Section& section, BestRecord& record) {
  section.key("step", record.step, "The checkpoint.").required();
  section.key("metric", record.metric, "What it was judged by.").required();
  section.key("value", record.value, "What it reached.").required();
  section.key("basis", record.basis, "A fingerprint of the evaluation.");
  section.key("unbeaten_at", record.unbeaten_at, "The later evaluations.");
}

std::string to_yaml(const BestRecord& record) { return config::to_yaml(config::write(record)) + '\n'; }

BestRecord parse_best_record(const std::string& yaml, const std::string& source) {
  BestRecord record;
  try {
    config::read(config::parse_yaml(yaml, {.source = source}), record);
  } catch (const InputError& fault) {
    fail<InputError>("{}. Delete the file to forget which checkpoint was best.", fault.what());
  }
  return record;
}

CheckpointChoice parse_checkpoint_choice(std::string_view choice) {
  using enum CheckpointChoice::Kind;
  if (choice.empty()) return {best_or_last};
  if (choice == "best") return {best};
  if (choice == "last") return {last};
  const std::optional<int64_t> number = to_integer(choice);
  require<InputError>(number.has_value(), "--checkpoint is '{}', but must be 'best', 'last' or a step", choice);
  return {step, *number};
}

}  // namespace tessera
