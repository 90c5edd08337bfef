#include <algorithm>
#include <charconv>

#include <tessera/core/escape.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/files/piece_writer.h>

namespace tessera {
namespace {

std::vector<std::string> parse_names(std::string_view lines) {
  std::vector<std::string> names;
  std::string name;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\n') {
      names.push_back(std::exchange(name, {}));
    } else if (lines.substr(i).starts_with("\\x") && i + 3 < lines.size()) {
      uint8_t byte = 0;
      std::from_chars(&lines[i + 2], &lines[i + 3] + 1, byte, 16);
      name += static_cast<char>(byte);
      i += 3;
    } else if (lines[i] == '\\' && i + 1 < lines.size()) {
      name += lines[++i] == 'n' ? '\n' : lines[i];
    } else {
      name += lines[i];
    }
  }
  return names;
}

std::string as_line(std::string name) {
  const auto is_plain = [](char letter) { return ' ' <= letter && letter <= '~' && letter != '\\'; };
  if (std::ranges::all_of(name, is_plain)) return name;  // every save writes millions
  std::string line;
  for (const char letter : name) {
    if (letter == '\n' || letter == '\\') line += '\\';
    line += letter == '\n' ? 'n' : letter;
  }
  return escape_controls(line, "\t");
}

void write_names(int64_t count, const auto& name_of, const std::function<void(std::string_view)>& write) {
  PieceWriter pieces(write);
  for (int64_t number = 0; number < count; ++number) pieces.add(as_line(name_of(number)), '\n');
  pieces.flush();
}

class Outline : public Dataset {
 public:
  Outline(std::string source, DataRecord data, std::vector<std::string> names, std::vector<std::string> tokens)
      : source_(std::move(source)), data_(std::move(data)), names_(std::move(names)), tokens_(std::move(tokens)) {
    require<DamagedCheckpoint>(names_.empty() || std::ssize(names_) == data_.classes, "{}: names {} of {} classes",
                               source_, names_.size(), data_.classes);
  }

  std::string source() const override { return source_; }
  int64_t size() const override { return 0; }
  SampleLayout layout() const override { return data_.layout; }
  int64_t classes() const override { return data_.classes; }
  bool has_numbered_classes() const override { return names_.empty(); }
  std::span<const std::string> vocabulary() const override { return tokens_; }
  uint64_t fingerprint() const override { return data_.fingerprint; }

  std::string class_name(int64_t label) const override {
    return names_.empty() ? Dataset::class_name(label) : names_.at(label);
  }

  int64_t read(int64_t, RandomStream&, std::span<uint8_t>) const override {
    fail("{}: a checkpoint keeps no training samples", source_);
  }

 private:
  std::string source_;
  DataRecord data_;
  std::vector<std::string> names_;
  std::vector<std::string> tokens_;
};

}  // namespace

bool has_class_names(const Dataset& dataset) {
  if (dataset.has_numbered_classes()) return false;
  for (int64_t label = 0; label < dataset.classes(); ++label) {
    if (dataset.class_name(label) != std::to_string(label)) return true;
  }
  return false;
}

void write_class_names(const Dataset& dataset, const std::function<void(std::string_view)>& write) {
  write_names(dataset.classes(), [&](int64_t label) { return dataset.class_name(label); }, write);
}

void write_vocabulary(const Dataset& dataset, const std::function<void(std::string_view)>& write) {
  write_names(std::ssize(dataset.vocabulary()), [&](int64_t token) { return dataset.vocabulary()[token]; }, write);
}

DatasetPointer dataset_outline(std::string source, const DataRecord& data, std::string_view lines,
                               std::string_view tokens) {
  return std::make_shared<Outline>(std::move(source), data, parse_names(lines), parse_names(tokens));
}

}  // namespace tessera
