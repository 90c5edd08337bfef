#include <algorithm>
#include <span>

#include <tessera/train/metrics/accuracy.h>

namespace tessera {

double top_k_accuracy(const Tensor& guesses, const Tensor& labels, int64_t k) {
  require(guesses.rank() == 2 && labels.shape() == Shape{guesses.size(0)} && k > 0,
          "top_k_accuracy: needs guesses [N, K], labels [N] and a positive k, but got {}, {} and {}", guesses, labels,
          k);
  const std::vector<int64_t> guessed = guesses.to_vector<int64_t>();
  const std::vector<int64_t> truth = labels.to_vector<int64_t>();
  const int64_t width = guesses.size(1);
  int64_t hits = 0;
  int64_t counted = 0;
  for (int64_t sample = 0; sample < std::ssize(truth); ++sample) {
    if (truth[sample] < 0) continue;
    const auto best = std::span(guessed).subspan(sample * width, std::min(k, width));
    hits += std::ranges::find(best, truth[sample]) != best.end();
    ++counted;
  }
  require<InputError>(counted > 0, "top-{} accuracy needs a sample with a label, but there is none", k);
  return static_cast<double>(hits) / counted;
}

}  // namespace tessera
