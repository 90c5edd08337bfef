#include <algorithm>
#include <map>
#include <set>

#include <tessera/ops/ops.h>
#include <tessera/train/evaluation/mistakes.h>
#include <tessera/train/metrics/matches.h>

namespace tessera {
namespace {

constexpr size_t shown_confusions = 10;
constexpr int64_t shown_queries = 4;  // of each kind
constexpr size_t shown_neighbours = 5;

/// By a label and the one that it was taken for.
using ConfusionCounts = std::map<std::pair<int64_t, int64_t>, int64_t>;

std::vector<Mistakes::Confusion> most_frequent(const ConfusionCounts& counts, const std::vector<int64_t>& labels) {
  std::vector<Mistakes::Confusion> all;
  for (const auto& [pair, count] : counts) {
    if (pair.first != Dataset::no_label && pair.second != Dataset::no_label) {
      all.push_back({pair.first, pair.second, count});
    }
  }
  std::ranges::stable_sort(all, std::greater(), &Mistakes::Confusion::count);
  all.resize(std::min(all.size(), shown_confusions));
  for (Mistakes::Confusion& one : all) one.samples = std::ranges::count(labels, one.label);
  return all;
}

Mistakes::Example example_of(int64_t query, const Tensor& queries, const Tensor& gallery, const Matches& matches) {
  const Tensor embedding = slice(queries, 0, query, query + 1);
  Mistakes::Example example{query};
  const TopK top = search(embedding, gallery, matches.count_ignored(query) + int64_t{shown_neighbours});
  const std::vector<double> scores = top.values.to_vector<double>();
  const std::vector<int64_t> images = top.indices.to_vector<int64_t>();
  for (size_t i = 0; i < images.size() && example.nearest.size() < shown_neighbours; ++i) {
    const Matches::Role role = matches.role(query, images[i]);
    if (role != Matches::Role::ignored) example.nearest.push_back({images[i], scores[i], role == Matches::Role::match});
  }
  if (std::ranges::any_of(example.nearest, &Mistakes::Neighbour::matches)) return example;

  std::vector<int64_t> right = matches.related(query);
  std::erase_if(right, [&](int64_t image) { return matches.role(query, image) != Matches::Role::match; });
  const TopK best = search(embedding, index_select(gallery, 0, from_values(right).to(gallery.device())), 1);
  example.nearest.push_back({right[best.indices.item<int64_t>()], best.values.item(), true});
  return example;
}

}  // namespace

Mistakes mistakes_of_guesses(const Tensor& guesses, const Tensor& labels) {
  const std::vector<int64_t> truth = labels.to_vector<int64_t>();
  const std::vector<int64_t> best = slice(guesses, 1, 0, 1).to_vector<int64_t>();
  ConfusionCounts counts;
  for (size_t i = 0; i < truth.size(); ++i) {
    if (best[i] != truth[i]) ++counts[{truth[i], best[i]}];
  }
  return {.confusions = most_frequent(counts, truth)};
}

Mistakes mistakes_of_retrieval(const Retrieval& found, const LabelledEmbeddings& queries,
                               const LabelledEmbeddings* gallery) {
  const LabelledEmbeddings& searched = gallery != nullptr ? *gallery : queries;
  const std::vector<int64_t> labels = queries.labels.to_vector<int64_t>();
  const std::vector<int64_t> gallery_labels = searched.labels.to_vector<int64_t>();
  ConfusionCounts counts;
  for (const Retrieval::Miss& miss : found.misses) ++counts[{labels[miss.query], gallery_labels[miss.image]}];
  Mistakes mistakes{.confusions = most_frequent(counts, labels)};

  const Matches matches(queries, gallery);
  const auto example = [&](int64_t query) {
    return example_of(query, queries.embeddings, searched.embeddings, matches);
  };
  std::vector<Retrieval::Miss> misses = found.misses;
  std::ranges::stable_sort(misses, std::greater(), &Retrieval::Miss::score);
  std::set<int64_t> shown;
  for (const Retrieval::Miss& miss : misses) {
    if (std::ssize(mistakes.worst) == shown_queries) break;
    if (shown.contains(labels[miss.query])) continue;
    shown.insert(labels[miss.query]);
    if (gallery == nullptr) shown.insert(gallery_labels[miss.image]);  // or the same pair would come again, reversed
    mistakes.worst.push_back(example(miss.query));
  }
  const std::vector<int64_t>& all = matches.answerable();
  const int64_t count = std::min(shown_queries, std::ssize(all));
  for (int64_t i = 0; i < count; ++i) mistakes.typical.push_back(example(all[(2 * i + 1) * all.size() / (2 * count)]));
  return mistakes;
}

}  // namespace tessera
