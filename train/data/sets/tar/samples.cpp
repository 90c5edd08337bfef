#include <algorithm>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include <tessera/train/data/image/codec.h>
#include <tessera/train/data/sets/tar/label.h>
#include <tessera/train/data/sets/tar/members.h>
#include <tessera/train/data/sets/tar/samples.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/mapped_file.h>
#include <tessera/train/files/strings.h>

namespace tessera::tar {
namespace {

constexpr int64_t max_image_bytes = 1 << 30;
constexpr int64_t max_label_file_bytes = 16 << 20;
constexpr size_t shown_endings = 4;

/// The members of one key that matter.
struct Parts {
  std::string key;
  std::optional<Member> image;
  std::optional<Member> label;
  std::string second_image;  ///< Its name.
  std::string second_label;

  bool is_whole() const { return image && label; }
};

size_t start_of_leaf(std::string_view name) { return name.rfind('/') + 1; }

/// WebDataset ends a key at its first dot.
std::string stem_of(const std::string& key) { return key.substr(0, key.find('.', start_of_leaf(key))); }

std::string dotted(const std::string& extension) {
  return lowercase(extension.starts_with('.') ? extension : '.' + extension);
}

class ShardReader {
 public:
  ShardReader(const TarOptions& options, std::string key)
      : options_(options),
        key_(std::move(key)),
        label_ending_(dotted(options.label_extension.value_or(options.label_field ? "json" : "cls"))) {}

  void add(Member member) {
    if (member.name.starts_with("./")) member.name.erase(0, 2);
    const std::string leaf = lowercase(member.name.substr(start_of_leaf(member.name)));
    if (leaf.starts_with('.')) return;  // such as the "._KEY.jpg" that macOS adds
    const std::string image_ending = options_.image_extension ? dotted(*options_.image_extension)
                                                              : leaf.substr(std::min(leaf.rfind('.'), leaf.size()));
    const bool is_label = leaf.ends_with(label_ending_);
    if (!is_label && !(options_.image_extension ? leaf.ends_with(image_ending) : has_image_extension(leaf))) {
      if (leaf.ends_with(".json")) has_json_ = true;
      const size_t dot = leaf.find('.');
      if (dot != std::string::npos && other_endings_.size() < shown_endings) other_endings_.insert(leaf.substr(dot));
      return;
    }
    const std::string key =
        member.name.substr(0, member.name.size() - (is_label ? label_ending_ : image_ending).size());
    // The members of a key need not be neighbours. A name that comes again begins another sample.
    const auto [latest, is_new] = latest_.try_emplace(key);
    const auto part = is_label ? &Parts::label : &Parts::image;
    if (is_new || (parts_[latest->second].*part && (parts_[latest->second].*part)->name == member.name)) {
      latest->second = parts_.size();
      parts_.push_back({key});
    }
    Parts& parts = parts_[latest->second];
    if (!is_label && parts.image) {
      parts.second_image = member.name;
    } else {
      parts.*part = std::move(member);
    }
  }

  ShardContents finish() {
    join_named_parts();
    ShardContents contents;
    for (const Parts& parts : parts_) {
      if ((!parts.image && !parts.label) || belongs_to_another(parts)) continue;
      try {
        contents.samples.push_back(sample_of(parts));
      } catch (const InputError& reason) {
        if (contents.faults.count++ > 0) continue;
        contents.faults.first = text("sample {}: {}", excerpt(parts.key), reason.what());
      }
    }
    std::ranges::sort(contents.samples, {}, &Sample::offset);
    return contents;
  }

 private:
  /// Makes one sample of "KEY.input.jpg" and "KEY.output.cls". Where a whole sample has such a name, as "J.R.jpg" with
  /// "J.R.cls" has, the dots are a part of the keys, and halves of two samples must not be joined.
  void join_named_parts() {
    if (std::ranges::all_of(parts_, &Parts::is_whole)) return;
    std::unordered_set<std::string> whole;
    for (const Parts& parts : parts_) {
      if (parts.is_whole()) whole.insert(stem_of(parts.key));
    }
    std::unordered_map<std::string, Parts*> joined;
    for (Parts& parts : parts_) {
      std::string stem = stem_of(parts.key);
      if (whole.contains(stem)) continue;
      const auto [entry, is_first] = joined.try_emplace(stem, &parts);
      if (is_first) continue;
      Parts& first = *entry->second;
      first.key = std::move(stem);
      move_part(parts.image, first.image, first.second_image);
      move_part(parts.label, first.label, first.second_label);
    }
  }

  static void move_part(std::optional<Member>& from, std::optional<Member>& to, std::string& second) {
    if (from && to) second = from->name;
    if (!to) to.swap(from);
    from.reset();
  }

  /// As "KEY.mask.png" beside "KEY.jpg" and "KEY.cls" does.
  bool belongs_to_another(const Parts& parts) const {
    const std::string stem = stem_of(parts.key);
    if (stem == parts.key || parts.is_whole()) return false;
    const auto other = latest_.find(stem);
    return other != latest_.end() && parts_[other->second].is_whole();
  }

  /// What to set for the members that were passed over, if there were any.
  std::string advice_on_endings(std::string_view option) const {
    std::string endings;
    for (const std::string& ending : other_endings_) endings += (endings.empty() ? "" : ", ") + excerpt(ending);
    return endings.empty() ? "" : text(". The shard also has {}, which {}.{} can choose", endings, key_, option);
  }

  Sample sample_of(const Parts& parts) const {
    if (!parts.image) {
      fail<InputError>("it has no image KEY{}{}",
                       options_.image_extension ? dotted(*options_.image_extension) : ".jpg or the like",
                       advice_on_endings("image_extension"));
    }
    if (!parts.label) {
      fail<InputError>("it has no label KEY{}{}", label_ending_,
                       has_json_ && !options_.label_field ? text(". For a field of KEY.json, set {}.label_field", key_)
                                                          : advice_on_endings("label_extension"));
    }
    if (!parts.second_image.empty()) {
      fail<InputError>("it has the images {} and {}. Choose by {}.image_extension", excerpt(parts.image->name),
                       excerpt(parts.second_image), key_);
    }
    if (!parts.second_label.empty()) {
      fail<InputError>("it has the labels {} and {}. Choose by {}.label_extension", excerpt(parts.label->name),
                       excerpt(parts.second_label), key_);
    }
    require_file(*parts.image, max_image_bytes);
    require_file(*parts.label, max_label_file_bytes);
    const std::string_view file = to_letters(parts.label->data);
    try {
      return {parts.image->name, parts.image->begin, static_cast<uint32_t>(parts.image->end - parts.image->begin),
              options_.label_field ? label_in_json(file, *options_.label_field) : label_in_text(file)};
    } catch (const InputError& reason) {
      fail<InputError>("cannot read KEY{}: {}", label_ending_, reason.what());
    }
  }

  static void require_file(const Member& member, int64_t max_bytes) {
    if (member.is_link) {
      fail<InputError>("{} is a link. Pack with tar --dereference --hard-dereference", excerpt(member.name));
    }
    if (std::ssize(member.data) > max_bytes) {
      fail<InputError>("{} is larger than {}", excerpt(member.name), format_bytes(max_bytes));
    }
  }

  const TarOptions& options_;
  std::string key_;
  std::string label_ending_;
  std::vector<Parts> parts_;
  std::unordered_map<std::string, size_t> latest_;  ///< For each key, its last entry in `parts_`.
  std::set<std::string> other_endings_;             ///< The first few.
  bool has_json_ = false;
};

}  // namespace

ShardContents read_shard(const std::filesystem::path& path, const TarOptions& options, const std::string& key) {
  const MappedFile file(path, options.path.place);
  ShardReader shard(options, key);
  try {
    MemberReader members(file.bytes());
    while (std::optional<Member> member = members.next()) shard.add(std::move(*member));
  } catch (const InputError& reason) {
    fail<InputError>("{}: {}", path, reason.what());
  }
  return shard.finish();
}

}  // namespace tessera::tar
