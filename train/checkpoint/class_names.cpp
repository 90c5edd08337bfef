#include <tessera/train/checkpoint/class_names.h>

namespace tessera {
namespace {

std::vector<std::string> parse_names(std::string_view lines) {
  std::vector<std::string> names;
  std::string name;
  for (size_t i = 0; i < lines.size(); ++i) {
    if (lines[i] == '\n') {
      names.push_back(std::exchange(name, {}));
    } else if (lines[i] == '\\' && i + 1 < lines.size()) {
      name += lines[++i] == 'n' ? '\n' : lines[i];
    } else {
      name += lines[i];
    }
  }
  return names;
}

class Outline : public Dataset {
 public:
  Outline(std::string source, DataRecord data, std::vector<std::string> names)
      : source_(std::move(source)), data_(std::move(data)), names_(std::move(names)) {
    require<DamagedCheckpoint>(names_.empty() || std::ssize(names_) == data_.classes, "{}: names {} of {} classes",
                               source_, names_.size(), data_.classes);
  }

  std::string source() const override { return source_; }
  int64_t size() const override { return 0; }
  SampleLayout layout() const override { return data_.layout; }
  int64_t classes() const override { return data_.classes; }
  bool has_numbered_classes() const override { return names_.empty(); }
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
  constexpr size_t piece_bytes = 1 << 20;
  std::string piece;
  for (int64_t label = 0; label < dataset.classes(); ++label) {
    for (const char letter : dataset.class_name(label)) {
      if (letter == '\n' || letter == '\\') piece += '\\';
      piece += letter == '\n' ? 'n' : letter;
    }
    piece += '\n';
    if (piece.size() >= piece_bytes) write(std::exchange(piece, {}));
  }
  write(piece);
}

DatasetPointer dataset_outline(std::string source, const DataRecord& data, std::string_view lines) {
  return std::make_shared<Outline>(std::move(source), data, parse_names(lines));
}

}  // namespace tessera
