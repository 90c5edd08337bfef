#include <algorithm>
#include <numeric>

#include <tessera/train/config/section.h>
#include <tessera/train/data/fingerprint.h>
#include <tessera/train/data/permutation.h>
#include <tessera/train/data/sets/sequences/lookup.h>
#include <tessera/train/data/sets/sequences/tokens.h>

namespace tessera {
namespace {

/// The problems of one depth. Each is a number whose digits are its symbol and its functions, so a permutation of the
/// numbers picks distinct ones. Where they outgrow a number, the functions past the digits are drawn at random.
struct Level {
  int64_t depth;
  int64_t digits;
  Permutation order;
  int64_t first_sample;
};

struct Problem {
  int64_t symbol;
  std::vector<int64_t> chain;
};

class LookupDataset final : public TokenDataset {
 public:
  LookupDataset(const LookupOptions& options, const DatasetContext& context)
      : options_(options),
        problems_{context.seed, purpose(context.training ? "lookup problems" : "lookup evaluation")},
        vocabulary_(special_tokens.begin(), special_tokens.end()) {
    for (int64_t symbol = 0; symbol < options.symbols; ++symbol) vocabulary_.push_back(std::to_string(symbol));
    for (int64_t function = 0; function < options.functions; ++function) add_function(function, context.seed);
    for (const int64_t depth : options.depths) add_level(depth);
  }

  std::string source() const override { return "lookup"; }
  int64_t size() const override { return size_; }
  int64_t classes() const override { return options_.symbols; }
  bool has_numbered_classes() const override { return true; }
  std::span<const std::string> vocabulary() const override { return vocabulary_; }
  int64_t longest() const override { return 1 + std::ranges::max(options_.depths); }

  uint64_t fingerprint() const override {
    Fingerprint fingerprint;
    for (const Level& level : levels_) fingerprint.add(level.depth).add(level.first_sample);
    fingerprint.add(size_).add(options_.symbols).add(options_.functions).add(static_cast<int>(options_.direction));
    return fingerprint.add(problems_.seed).add(problems_.purpose).value();
  }

  std::vector<int64_t> words(int64_t index) const override {
    const auto [symbol, chain] = problem(index);
    std::vector<int64_t> tokens{first_word + symbol};
    for (const int64_t function : chain) tokens.push_back(first_word + options_.symbols + function);
    if (options_.direction == LookupDirection::backward) std::ranges::reverse(tokens);
    return tokens;
  }

  int64_t label(int64_t index) const override {
    auto [symbol, chain] = problem(index);
    for (const int64_t function : chain) symbol = tables_[function][symbol];
    return symbol;
  }

 private:
  void add_function(int64_t function, uint64_t seed) {
    vocabulary_.push_back(text("f{}", function));
    std::vector<int64_t>& table = tables_.emplace_back(options_.symbols);
    std::iota(table.begin(), table.end(), 0);
    RandomStream random({seed, purpose("lookup tables")}, function);
    for (int64_t last = options_.symbols - 1; last > 0; --last) std::swap(table[last], table[random.between(0, last)]);
  }

  void add_level(int64_t depth) {
    constexpr int64_t most = int64_t{1} << 60;
    int64_t count = options_.symbols;
    int64_t digits = 0;
    for (; digits < depth && count <= most / options_.functions; ++digits) count *= options_.functions;
    const RandomKey key{problems_.seed, problems_.purpose, static_cast<uint32_t>(depth)};
    levels_.push_back({depth, digits, Permutation(count, key), size_});
    size_ += std::min(count, options_.per_depth);
  }

  Problem problem(int64_t index) const {
    const Level& level = *std::prev(std::ranges::upper_bound(levels_, index, {}, &Level::first_sample));
    int64_t number = level.order[index - level.first_sample];
    Problem problem{number % options_.symbols};
    number /= options_.symbols;
    RandomStream random(problems_, index);
    for (int64_t step = 0; step < level.depth; ++step, number /= options_.functions) {
      problem.chain.push_back(step < level.digits ? number % options_.functions
                                                  : random.between(0, options_.functions - 1));
    }
    return problem;
  }

  LookupOptions options_;
  RandomKey problems_;
  std::vector<std::string> vocabulary_;
  std::vector<std::vector<int64_t>> tables_;
  std::vector<Level> levels_;
  int64_t size_ = 0;
};

}  // namespace

void describe(config::Section& section, LookupOptions& options) {
  section.key("depths", options.depths, "The lengths of the chains of functions.").at_least(1).at_most(1 << 16);
  section.key("per_depth", options.per_depth, "The problems of each depth, if it has so many.")
      .at_least(1)
      .at_most(1e9);
  section.choice("direction", options.direction,
                 {{"forward", LookupDirection::forward}, {"backward", LookupDirection::backward}},
                 "Whether the symbol and its functions are written left to right, or right to left.");
  section.key("symbols", options.symbols, "The number of symbols, which are also the classes.")
      .at_least(2)
      .at_most(4096);
  section.key("functions", options.functions, "The number of bijections.").at_least(1).at_most(4096);
}

DatasetPointer open_lookup(const LookupOptions& options, const DatasetContext& context) {
  require<InputError>(!options.depths.empty() && options.symbols > 0 && options.functions > 0,
                      "{}: needs at least one depth, one symbol and one function", context.key);
  return std::make_shared<LookupDataset>(options, context);
}

}  // namespace tessera
