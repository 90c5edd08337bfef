#pragma once

#include <span>

#include <tessera/train/metrics/retrieval.h>

namespace tessera {

/// What each image of a gallery is to each query. One of the query's class is a match, and any other is wrong; but its
/// own file is ignored, and so are those of its class that its own camera took.
class Matches {
 public:
  enum class Role { wrong, match, ignored };

  /// Without a `gallery` the queries are their own. The embeddings are not looked at.
  Matches(const LabelledEmbeddings& queries, const LabelledEmbeddings* gallery);

  int64_t queries() const { return std::ssize(queries_); }
  /// The queries that have a match, ascending.
  const std::vector<int64_t>& answerable() const { return answerable_; }

  Role role(int64_t query, int64_t image) const;
  int64_t count_matches(int64_t query) const;
  int64_t count_ignored(int64_t query) const;
  /// The images that are not wrong. One may come twice if it is ignored.
  std::vector<int64_t> related(int64_t query) const;

 private:
  struct Sample {
    int64_t label;
    int64_t camera;
    int64_t file;
    int64_t number;
  };

  static std::vector<Sample> samples_of(const LabelledEmbeddings& set);
  std::span<const Sample> of_class(const Sample& query) const;
  std::span<const Sample> of_class_and_camera(const Sample& query) const;
  std::span<const Sample> of_file(const Sample& query) const;

  std::vector<Sample> queries_;
  std::vector<Sample> gallery_;
  std::vector<Sample> by_class_;  ///< The gallery, sorted by label and camera.
  std::vector<Sample> by_file_;
  std::vector<int64_t> answerable_;
};

}  // namespace tessera
