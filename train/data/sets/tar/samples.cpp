#include <algorithm>
#include <unordered_map>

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

/// The members of one key that matter.
struct Parts {
  std::string key;
  std::optional<Member> image;
  std::optional<Member> label;
  std::string second_image;  ///< Its name.
};

size_t start_of_leaf(std::string_view name) { return name.rfind('/') + 1; }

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

  ShardContents finish() const {
    ShardContents contents;
    for (const Parts& parts : parts_) {
      if (belongs_to_another(parts)) continue;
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
  /// WebDataset ends a key at its first dot, so "KEY.mask.png" beside "KEY.jpg" and "KEY.cls" is a part of that sample.
  bool belongs_to_another(const Parts& parts) const {
    const size_t dot = parts.key.find('.', start_of_leaf(parts.key));
    if (dot == std::string::npos || (parts.image && parts.label)) return false;
    const auto other = latest_.find(parts.key.substr(0, dot));
    return other != latest_.end() && parts_[other->second].label;
  }

  Sample sample_of(const Parts& parts) const {
    if (!parts.image) {
      fail<InputError>(
          "it has no image KEY{}{}", dotted(options_.image_extension.value_or("jpg")),
          options_.image_extension ? "" : text(" or the like. For another ending, set {}.image_extension", key_));
    }
    if (!parts.label) {
      fail<InputError>(
          "it has no label KEY{}{}", label_ending_,
          has_json_ && !options_.label_field ? text(". For a field of KEY.json, set {}.label_field", key_) : "");
    }
    if (!parts.second_image.empty()) {
      fail<InputError>("it has the images {} and {}. Choose by {}.image_extension", excerpt(parts.image->name),
                       excerpt(parts.second_image), key_);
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
