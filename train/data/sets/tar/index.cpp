// The bytes are a `Summary`, for each shard the number of samples up to its end, the entries, and then texts that each
// end in a zero: the first fault, and the classes' names.
#include <algorithm>

#include <tessera/core/threads.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/tar/index.h>

namespace tessera::tar {
namespace {

namespace fs = std::filesystem;

struct Summary {
  int64_t samples = 0;
  int64_t numbered = 0;
  uint64_t fingerprint = 0;
  int64_t faults = 0;
  int64_t faulty_shard = 0;
};

template <class T>
void append(std::string& bytes, std::span<T> values) {
  bytes.append(reinterpret_cast<const char*>(values.data()), values.size_bytes());
}

void require_sound(bool condition) {
  require<InputError>(condition, "the kept index of the shards is damaged. Delete the folder .tessera beside them.");
}

template <class T>
T take(std::string_view& bytes) {
  require_sound(bytes.size() >= sizeof(T));
  T value;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  bytes.remove_prefix(sizeof value);
  return value;
}

/// Calls `visit(shard, contents)` in the shards' order, while several are read at once. The first fault is thrown.
void for_each_shard(const std::vector<fs::path>& shards, const TarOptions& options, const std::string& key,
                    const auto& visit) {
  const int64_t together = std::min(cpu_threads(), 16);
  for (int64_t first = 0; first < std::ssize(shards); first += together) {
    const int64_t count = std::min(together, std::ssize(shards) - first);
    std::vector<ShardContents> contents(count);
    std::vector<std::exception_ptr> errors(count);
    parallel_for(count, 1, [&](int64_t slot, int64_t) {
      try {
        contents[slot] = read_shard(shards[first + slot], options, key);
      } catch (const InputError&) {
        errors[slot] = std::current_exception();
      }
    });
    for (int64_t slot = 0; slot < count; ++slot) {
      if (errors[slot]) std::rethrow_exception(errors[slot]);
      visit(first + slot, contents[slot]);
    }
  }
}

}  // namespace

void require_skippable(const Faults& faults, const fs::path& shard, const DataOptions& data) {
  if (faults.count == 0) return;
  require<InputError>(data.on_error == OnError::skip, "{}, {}. With data.on_error=skip, such samples are left out.",
                      shard, faults.first);
  require<InputError>(faults.count <= data.max_skipped,
                      "more than {} samples lack an image or a label, which is data.max_skipped. The first: {}, {}",
                      data.max_skipped, shard, faults.first);
}

std::string Index::build(const std::vector<fs::path>& shards, const TarOptions& options,
                         const DatasetContext& context) {
  std::vector<Entry> entries;
  std::vector<int64_t> shard_ends;
  TextLabels labels;
  Fingerprint fingerprint;
  Faults faults;
  int64_t faulty_shard = 0;
  for_each_shard(shards, options, context.key, [&](int64_t shard, const ShardContents& contents) {
    if (faults.count == 0) {
      faults.first = contents.faults.first;
      faulty_shard = shard;
    }
    faults.count += contents.faults.count;
    require_skippable(faults, shards[faulty_shard], context.data);
    for (const Sample& sample : contents.samples) {
      if (is_ignored(sample.label.value_or("-1"), options.ignore_labels)) continue;
      entries.push_back({sample.offset, sample.bytes});
      sample.label ? labels.add(*sample.label) : labels.add_unlabelled();
      fingerprint.add(sample.name);
    }
    shard_ends.push_back(std::ssize(entries));
  });
  labels.finish(options.path.path.string(), context.training);
  labels.add_to(fingerprint);
  for (int64_t sample = 0; sample < labels.size(); ++sample)
    entries[sample].label = static_cast<int32_t>(labels[sample]);

  const Summary summary{labels.size(), labels.numbered() ? 1 : 0, fingerprint.value(), faults.count, faulty_shard};
  std::string texts = faults.first + '\0';
  for (int64_t label = 0; label < labels.classes(); ++label) texts += labels.class_name(label) + '\0';
  std::string bytes;
  bytes.reserve(sizeof summary + std::span(shard_ends).size_bytes() + std::span(entries).size_bytes() + texts.size());
  append(bytes, std::span(&summary, 1));
  append(bytes, std::span(shard_ends));
  append(bytes, std::span(entries));
  bytes += texts;
  return bytes;
}

Index::Index(std::string bytes, int64_t shards) : bytes_(std::move(bytes)) {
  std::string_view rest = bytes_;
  const auto summary = take<Summary>(rest);
  while (std::ssize(shard_ends_) < shards) shard_ends_.push_back(take<int64_t>(rest));
  require_sound(std::ranges::is_sorted(shard_ends_) && shard_ends_.back() == summary.samples &&
                static_cast<uint64_t>(summary.samples) <= rest.size() / sizeof(Entry) && 0 <= summary.faulty_shard &&
                summary.faulty_shard < shards);
  entries_ = rest.substr(0, summary.samples * sizeof(Entry));
  rest.remove_prefix(entries_.size());
  const auto take_text = [&rest] {
    const size_t end = rest.find('\0');
    require_sound(end != std::string_view::npos);
    return std::exchange(rest, rest.substr(end + 1)).substr(0, end);
  };
  faults_ = {summary.faults, std::string(take_text())};
  while (!rest.empty()) names_.push_back(take_text());
  faulty_shard_ = summary.faulty_shard;
  numbered_ = summary.numbered != 0;
  fingerprint_ = summary.fingerprint;
}

Index::Entry Index::operator[](int64_t sample) const {
  std::string_view bytes = entries_.substr(sample * sizeof(Entry));
  const auto entry = take<Entry>(bytes);
  require_sound(Dataset::no_label <= entry.label && entry.label < classes());
  return entry;
}

int64_t Index::shard_of(int64_t sample) const {
  return std::ranges::upper_bound(shard_ends_, sample) - shard_ends_.begin();
}

}  // namespace tessera::tar
