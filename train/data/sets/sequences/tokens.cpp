#include <algorithm>
#include <cstring>
#include <unordered_map>

#include <tessera/core/log.h>
#include <tessera/train/data/sets/sequences/tokens.h>
#include <tessera/train/files/text_file.h>

namespace tessera {
namespace {

class Retokenised final : public DatasetView {
 public:
  Retokenised(DatasetPointer training, DatasetPointer samples)
      : DatasetView(std::move(samples)), training_(std::move(training)) {
    std::unordered_map<std::string_view, int64_t> known;
    for (const std::string& name : training_->vocabulary()) known.emplace(name, known.size());
    std::vector<std::string_view> unknown;
    for (const std::string& name : inner().vocabulary()) {
      const auto found = known.find(name);
      tokens_.push_back(found != known.end() ? found->second : unknown_token);
      if (found == known.end()) unknown.emplace_back(name);
    }
    if (unknown.empty()) return;
    log_warning("'{}' has tokens that training lacks, which are all read as one: {} of its {}, such as {}", source(),
                unknown.size(), tokens_.size() - first_word, excerpt(unknown.front()));
  }

  std::span<const std::string> vocabulary() const override { return training_->vocabulary(); }

  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const override {
    const int64_t label = inner().read(index, random, input);
    for (size_t at = 0; at < input.size(); at += sizeof(int64_t)) {
      int64_t own = 0;
      std::memcpy(&own, &input[at], sizeof own);
      std::memcpy(&input[at], &tokens_.at(own), sizeof own);
    }
    return label;
  }

 private:
  DatasetPointer training_;
  std::vector<int64_t> tokens_;  ///< By the set's own number.
};

}  // namespace

int64_t TokenDataset::read(int64_t index, RandomStream& /*random*/, std::span<uint8_t> input) const {
  std::vector<int64_t> tokens = words(index);
  require(std::ssize(tokens) <= longest(), "{}: sample {} has {} words, but the longest should have {}", source(),
          index, tokens.size(), longest());
  tokens.insert(tokens.begin(), begin_token);
  tokens.push_back(end_token);
  tokens.resize(input.size() / sizeof(int64_t), padding_token);
  std::memcpy(input.data(), tokens.data(), input.size());
  return label(index);
}

DatasetPointer with_tokens_of(DatasetPointer training, DatasetPointer samples) {
  if (std::ranges::equal(training->vocabulary(), samples->vocabulary())) return samples;
  return std::make_shared<Retokenised>(std::move(training), std::move(samples));
}

}  // namespace tessera
