// A shard is opened for each image and closed again, so thousands of them use up neither descriptors nor mappings.
#include <fstream>

#include <tessera/core/log.h>
#include <tessera/train/config/section.h>
#include <tessera/train/data/sets/labels.h>
#include <tessera/train/data/sets/scan_cache.h>
#include <tessera/train/data/sets/stored.h>
#include <tessera/train/data/sets/tar/index.h>
#include <tessera/train/data/sets/tar/members.h>
#include <tessera/train/data/sets/tar/shards.h>
#include <tessera/train/files/strings.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

/// Names start at the first shard's folder, so that the index is still found when that is moved.
ScanKey index_key(const std::vector<fs::path>& shards, const TarOptions& options) {
  const fs::path folder = fs::absolute(shards.front()).parent_path();
  const auto from_folder = [&](const fs::path& path) { return fs::absolute(path).lexically_relative(folder).string(); };
  Fingerprint question;
  question.add(from_folder(options.path.path));
  for (const auto& choice : {options.label_field, options.label_extension, options.image_extension}) {
    question.add(choice.has_value() ? '=' + *choice : "");
  }
  for (const std::string& label : options.ignore_labels) question.add(label);
  Fingerprint version = question;
  version.add(tar::Index::format).add(image_formats);
  for (const fs::path& shard : shards) add_file_state(version.add(from_folder(shard)), shard, options.path.place);
  return {folder, text("tar-{:016x}.index", question.value()), version.value()};
}

std::string index_of_shards(const std::vector<fs::path>& shards, const TarOptions& options,
                            const DatasetContext& context) {
  return scan_once(index_key(shards, options), context, [&] {
    log_info("Indexing {}: {} shard{} to read through, once", options.path.path, shards.size(),
             shards.size() == 1 ? "" : "s");
    return tar::Index::build(shards, options, context);
  });
}

/// The bytes of a member, or fewer if the file has shrunk.
std::string read_member(const fs::path& shard, const tar::Index::Entry& entry) {
  std::ifstream file;
  file.rdbuf()->pubsetbuf(nullptr, 0);
  file.open(shard, std::ios::binary);
  std::string bytes(entry.bytes, '\0');
  if (file.is_open()) file.seekg(entry.offset).read(bytes.data(), std::ssize(bytes));
  if (!file.is_open() || file.bad()) throw InputError(std::generic_category().message(errno));
  bytes.resize(file.gcount());
  return bytes;
}

/// The member that fills `bytes`. Its header's checksum shows that it is still where the index has it.
tar::Member member_in(std::string_view bytes, const tar::Index::Entry& entry) {
  std::optional<tar::Member> member;
  try {
    member = tar::MemberReader(to_bytes(bytes)).next();
  } catch (const InputError&) {
    member.reset();
  }
  require<InputError>(member && member->end == entry.bytes, "the shard has changed since it was opened");
  return std::move(*member);
}

class TarDataset final : public ImageDataset {
 public:
  TarDataset(const TarOptions& options, const DatasetContext& context)
      : ImageDataset(context.data, options.augment),
        source_(options.path.path),
        shards_(tar::find_shards(options.path)),
        index_(index_of_shards(shards_, options, context), std::ssize(shards_)) {
    const tar::Faults& faults = index_.faults();
    const fs::path& shard = shards_[index_.faulty_shard()];
    tar::require_skippable(faults, shard, context.data);
    if (faults.count > 0) {
      log_warning("Leaving out samples that lack an image or a label: {} in all, such as {}, {}", faults.count, shard,
                  faults.first);
    }
    options.path.place.require(
        index_.size() > 0, "'{}' has no samples{}", source_,
        options.ignore_labels.empty() ? ", such as KEY.jpg with KEY.cls" : " that ignore_labels does not leave out");
  }

  std::string source() const override { return source_; }
  int64_t size() const override { return index_.size(); }
  int64_t classes() const override { return index_.classes(); }
  std::string class_name(int64_t label) const override { return std::string(index_.class_name(label)); }
  bool has_numbered_classes() const override { return index_.has_numbered_classes(); }
  uint64_t fingerprint() const override { return index_.fingerprint(); }
  int64_t label(int64_t index) const override { return index_[index].label; }
  SampleOrigin origin(int64_t index) const override { return {shards_[index_.shard_of(index)], index_[index].offset}; }

  Image image(int64_t index) const override {
    const fs::path& shard = shards_[index_.shard_of(index)];
    const tar::Index::Entry entry = index_[index];
    tar::Member member;
    try {
      const std::string bytes = read_member(shard, entry);
      member = member_in(bytes, entry);
      return decode_image(member.data, decoding());
    } catch (const InputError& reason) {
      fail<InputError>("{}, {} at byte {}: cannot read the image: {}", shard,
                       member.name.empty() ? "the member" : excerpt(member.name), entry.offset, reason.what());
    }
  }

 private:
  std::string source_;
  std::vector<fs::path> shards_;
  tar::Index index_;
};

}  // namespace

DatasetPointer open_tar(const TarOptions& options, const DatasetContext& context) {
  return as_configured(std::make_shared<TarDataset>(options, context), context);
}

void describe(config::Section& section, TarOptions& options) {
  section.key("path", options.path, "A `.tar` file, a folder of them, or a pattern: `a-{0000..0099}.tar`, `a-*.tar`.")
      .required()
      .operational();
  section.key("label_field", options.label_field, "Takes the label from this field of `KEY.json`, not from `KEY.cls`.")
      .operational();
  section.key("label_extension", options.label_extension, "That of the label's file, if it is not `cls` or `json`.")
      .operational();
  section
      .key("image_extension", options.image_extension, "Such as `jpg` or `left.png`, if a sample has several images.")
      .operational();
  describe_ignored_labels(section, options.ignore_labels);
  describe_augment(section, options.augment);
}

}  // namespace tessera
