// What an evaluation got wrong, in a few examples.
#pragma once

#include <tessera/train/data/dataset.h>
#include <tessera/train/metrics/retrieval.h>

namespace tessera {

struct Mistakes {
  struct Neighbour {
    int64_t image;
    double score;
    bool matches;
  };

  /// A query with its nearest images, and then its best match if that is not among them.
  struct Example {
    int64_t query;
    std::vector<Neighbour> nearest;
  };

  /// Of the `samples` of one class, `count` were taken for one other.
  struct Confusion {
    int64_t label;
    int64_t taken_for;
    int64_t count;
    int64_t samples;
  };

  DatasetPointer queries;
  DatasetPointer gallery;             ///< It names the classes, and may be the queries.
  std::vector<Confusion> confusions;  ///< The most frequent first.
  std::vector<Example> worst;         ///< The misses whose wrong image is nearest, each of another class.
  std::vector<Example> typical;       ///< Spread evenly over the set, and so the same at each evaluation.
};

/// Of a classifier, from int64 `guesses` [N, K], best first, and `labels` [N]. It has no examples.
Mistakes mistakes_of_guesses(const Tensor& guesses, const Tensor& labels);

/// Of retrieval. Without a `gallery` the queries are their own.
Mistakes mistakes_of_retrieval(const Retrieval& found, const LabelledEmbeddings& queries,
                               const LabelledEmbeddings* gallery);

}  // namespace tessera
