// Queries search a gallery by cosine, and an image of the query's class is a match. Ties are never resolved in the
// model's favour or by the order of files: a wrong image that ties with a match counts as ranked before it.
#pragma once

#include <functional>
#include <map>

#include <tessera/core/tensor.h>
#include <tessera/distributed/group.h>

namespace tessera {

struct LabelledEmbeddings {
  Tensor embeddings;  ///< [N, D], of any length.
  Tensor labels;      ///< int64 [N]. A sample with a negative label matches nothing.
  /// Optional: int64 [N] each, and negative where unknown. An image counts neither for nor against a query if it has
  /// that query's class and camera, or its file.
  Tensor cameras;
  Tensor files;
};

struct RetrievalOptions {
  std::vector<int64_t> ks{1};  ///< For recall@k.
  bool map = false;
  /// Queries are scored a block at a time, in at most this many bytes or else one by one, so memory grows with N and
  /// not with its square. 0 means 256 MiB on a CPU, and 1 GiB on a GPU.
  int64_t workspace = 0;
  Group group;  ///< Its ranks, which all have every sample, split the queries.
  std::function<void(int64_t done, int64_t total)> progress;  ///< Told of this rank's queries after each block.
  bool map_at_r = false;
};

/// The means are over the queries that have a match, and NaN if none has, or if some embedding is not finite.
struct Retrieval {
  /// A query whose first image is wrong.
  struct Miss {
    int64_t query;
    int64_t image;
    double score;
  };

  std::map<int64_t, double> recall;  ///< By k: the share with a match among their first k images.
  double map = 0;                    ///< The mean of scikit-learn's average precision, if it was asked for.
  int64_t queries = 0;
  int64_t left_out = 0;  ///< Queries without a match in the gallery.
  double map_at_r = 0;   ///< Of Musgrave, Belongie and Lim (2020), if it was asked for.
  std::vector<Miss> misses;
};

/// Each sample searches all the others.
Retrieval measure_retrieval(const LabelledEmbeddings& set, const RetrievalOptions& options = {});
Retrieval measure_retrieval(const LabelledEmbeddings& queries, const LabelledEmbeddings& gallery,
                            const RetrievalOptions& options);

/// The share of samples whose label is among their first `k` guesses, or among all of them if there are fewer.
/// `guesses` is int64 [N, K], best first, and `labels` int64 [N]. Samples with a negative label are left out.
double top_k_accuracy(const Tensor& guesses, const Tensor& labels, int64_t k);

/// How many rows of `scores` [N, C] are highest at their label, as one float64: NaN if some score is not finite.
Tensor count_correct(const Tensor& scores, const Tensor& labels);

}  // namespace tessera
