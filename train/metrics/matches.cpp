#include <algorithm>

#include <tessera/train/metrics/matches.h>

namespace tessera {
namespace {

constexpr int64_t unknown = -1;

bool is_shared(int64_t own, int64_t other) { return own != unknown && own == other; }

template <class Sample>
std::span<const Sample> sharing(std::span<const Sample> sorted, const Sample& query, int64_t Sample::* tag) {
  if (query.*tag == unknown) return {};
  const auto found = std::ranges::equal_range(sorted, query.*tag, {}, tag);
  return {found.begin(), found.end()};
}

}  // namespace

std::vector<Matches::Sample> Matches::samples_of(const LabelledEmbeddings& set) {
  std::vector<Sample> samples(set.labels.numel());
  for (int64_t i = 0; i < std::ssize(samples); ++i) samples[i] = {unknown, unknown, unknown, i};
  const auto fill = [&](const Tensor& tags, int64_t Sample::* tag) {
    if (!tags.defined()) return;
    require(tags.shape() == Shape{std::ssize(samples)}, "measure_retrieval: got {} beside the labels {}", tags,
            set.labels);
    for (size_t i = 0; const int64_t value : tags.to_vector<int64_t>()) samples[i++].*tag = std::max(value, unknown);
  };
  fill(set.labels, &Sample::label);
  fill(set.cameras, &Sample::camera);
  fill(set.files, &Sample::file);
  return samples;
}

Matches::Matches(const LabelledEmbeddings& queries, const LabelledEmbeddings* gallery) : queries_(samples_of(queries)) {
  for (Sample& query : queries_) {
    if (gallery == nullptr && query.file == unknown) query.file = unknown - 1 - query.number;  // it is still itself
  }
  by_class_ = by_file_ = gallery_ = gallery != nullptr ? samples_of(*gallery) : queries_;
  std::ranges::sort(by_class_, {}, [](const Sample& one) { return std::tuple(one.label, one.camera, one.number); });
  std::ranges::sort(by_file_, {}, &Sample::file);
  for (const Sample& query : queries_) {
    if (count_matches(query.number) > 0) answerable_.push_back(query.number);
  }
}

std::span<const Matches::Sample> Matches::of_class(const Sample& query) const {
  return sharing<Sample>(by_class_, query, &Sample::label);
}

std::span<const Matches::Sample> Matches::of_class_and_camera(const Sample& query) const {
  return sharing(of_class(query), query, &Sample::camera);
}

std::span<const Matches::Sample> Matches::of_file(const Sample& query) const {
  return sharing<Sample>(by_file_, query, &Sample::file);
}

Matches::Role Matches::role(int64_t query, int64_t image) const {
  const Sample& own = queries_[query];
  const Sample& other = gallery_[image];
  if (is_shared(own.file, other.file)) return Role::ignored;
  if (!is_shared(own.label, other.label)) return Role::wrong;
  return is_shared(own.camera, other.camera) ? Role::ignored : Role::match;
}

int64_t Matches::count_matches(int64_t query) const {
  const Sample& own = queries_[query];
  const auto would_match = [&](const Sample& other) {
    return is_shared(own.label, other.label) && !is_shared(own.camera, other.camera);
  };
  return std::ssize(of_class(own)) - std::ssize(of_class_and_camera(own)) -
         std::ranges::count_if(of_file(own), would_match);
}

int64_t Matches::count_ignored(int64_t query) const {
  const Sample& own = queries_[query];
  const auto of_other_class = [&](const Sample& other) { return !is_shared(own.label, other.label); };
  return std::ssize(of_class(own)) - count_matches(query) + std::ranges::count_if(of_file(own), of_other_class);
}

std::vector<int64_t> Matches::related(int64_t query) const {
  std::vector<int64_t> images;
  for (const std::span<const Sample> some : {of_class(queries_[query]), of_file(queries_[query])}) {
    for (const Sample& image : some) images.push_back(image.number);
  }
  return images;
}

}  // namespace tessera
