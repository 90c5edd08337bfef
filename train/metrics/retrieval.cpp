#include <algorithm>
#include <unordered_map>

#include <tessera/core/autograd.h>
#include <tessera/ops/ops.h>
#include <tessera/train/metrics/retrieval.h>
#include <tessera/train/ranks/together.h>

namespace tessera {
namespace {

/// For each of the unit `rows` from `begin` up to `end`, the number of the closest other one.
std::vector<int64_t> nearest_others(const Tensor& rows, int64_t begin, int64_t end, int64_t workspace) {
  const int64_t block = std::max<int64_t>(workspace / (rows.size(0) * size_of(rows.dtype())), 1);
  std::vector<int64_t> nearest;
  for (int64_t first = begin; first < end; first += block) {
    const Tensor scores = matmul(slice(rows, 0, first, std::min(first + block, end)), transpose(rows, 0, 1));
    // A query is nearly always its own best match, but a duplicate may come before it.
    const std::vector<int64_t> best_two = topk(scores, 2).indices.to_vector<int64_t>();
    for (int64_t i = 0; i < scores.size(0); ++i) {
      nearest.push_back(best_two[2 * i] == first + i ? best_two[2 * i + 1] : best_two[2 * i]);
    }
  }
  return nearest;
}

}  // namespace

double recall_at_1(const Tensor& embeddings, const Tensor& labels, const RecallOptions& options) {
  require(embeddings.rank() == 2 && labels.shape() == Shape{embeddings.size(0)},
          "recall_at_1: needs embeddings [N, D] and labels [N], but got {} and {}", embeddings, labels);
  const std::vector<int64_t> truth = labels.to_vector<int64_t>();
  std::unordered_map<int64_t, int64_t> class_sizes;
  for (const int64_t label : truth) ++class_sizes[label];
  const auto is_query = [&](int64_t label) { return label >= 0 && class_sizes[label] > 1; };
  const int64_t queries = std::ranges::count_if(truth, is_query);
  require<InputError>(queries > 0, "recall_at_1 needs a class with two samples, but the evaluation set has none");

  const NoGrad no_grad;
  const Group& group = options.group;
  const int64_t begin = std::ssize(truth) * group.rank() / group.size();
  const int64_t end = std::ssize(truth) * (group.rank() + 1) / group.size();
  const std::vector<int64_t> nearest =
      nearest_others(normalize(embeddings.to(wide(embeddings.dtype()))), begin, end, options.workspace);
  int64_t hits = 0;
  for (int64_t sample = begin; sample < end; ++sample) {
    hits += is_query(truth[sample]) && truth[nearest[sample - begin]] == truth[sample];
  }
  return static_cast<double>(sum_over_ranks(group, {hits}).front()) / queries;
}

}  // namespace tessera
