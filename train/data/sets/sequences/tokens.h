#pragma once

#include <array>
#include <vector>

#include <tessera/train/data/dataset.h>

namespace tessera {

/// The tokens that every vocabulary begins with. Their names hold a space, which no word of a text does.
enum SpecialToken : int64_t { padding_token, unknown_token, begin_token, end_token, first_word };
inline constexpr std::array<const char*, first_word> special_tokens{"<no token>", "<unknown token>", "<begin token>",
                                                                    "<end token>"};

/// A base for sets of sequences, which only have to give each one's words. A sample is int64: `begin_token`, the
/// words, `end_token`, and padding up to the longest of the set.
class TokenDataset : public Dataset {
 public:
  SampleLayout layout() const final { return {{longest() + 2}, DType::int64}; }
  int64_t read(int64_t index, RandomStream& random, std::span<uint8_t> input) const final;

  /// It begins with `special_tokens`.
  std::span<const std::string> vocabulary() const override = 0;
  /// The most words in a sample.
  virtual int64_t longest() const = 0;
  /// As places in the vocabulary.
  virtual std::vector<int64_t> words(int64_t index) const = 0;
  int64_t label(int64_t index) const override = 0;
};

/// `samples`, with each token under the number that `training` gives to its name, or else as `unknown_token`.
DatasetPointer with_tokens_of(DatasetPointer training, DatasetPointer samples);

}  // namespace tessera
