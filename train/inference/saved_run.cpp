#include <algorithm>
#include <cmath>

#include <tessera/core/autograd.h>
#include <tessera/ops/ops.h>
#include <tessera/train/checkpoint/class_names.h>
#include <tessera/train/evaluation/features.h>
#include <tessera/train/inference/saved_run.h>
#include <tessera/train/recipe/devices.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

TensorMap as_in_a_run(const TensorMap& of_network) {
  TensorMap named;
  for (const auto& [name, tensor] : of_network) named["model." + name] = tensor;
  return named;
}

Model load_model(const RunConfig& config, const SampleLayout& input, const std::optional<Checkpoint>& checkpoint) {
  config.task.place.require(config.task.type == "classify", "is {}, but only a run of classify makes embeddings",
                            config.task.type);
  Model model = config.model({.input = input, .place = config.model.place});
  model.network->to(choose_compute(config));
  model.network->eval();
  if (checkpoint) {
    const TrainingState state = training_state(*model.network);
    checkpoint->load_weights(as_in_a_run(state.model));
    if (!state.shard.empty()) checkpoint->verify_class_rows();
    checkpoint->load({.shard = as_in_a_run(state.shard)});
  } else {
    load_outside_weights(*model.network, config);
  }
  return model;
}

/// Fills `rows` with those of the ascending `labels`. It reads a block of classes at a time, since all may be too many
/// to hold beside these, and single rows too slow.
void read_some_rows(const Checkpoint& checkpoint, const std::string& name, const std::vector<int64_t>& labels,
                    const Tensor& rows) {
  constexpr int64_t block_classes = 4096;
  for (int64_t row = 0; row < std::ssize(labels);) {
    const int64_t first = labels[row];
    std::vector<int64_t> wanted;
    for (; row < std::ssize(labels) && labels[row] < first + block_classes; ++row)
      wanted.push_back(labels[row] - first);
    Shape shape = rows.shape();
    shape[0] = wanted.back() + 1;
    const Tensor block = empty(shape, {rows.dtype()});
    checkpoint.read_class_rows(name, first, block);
    slice(rows, 0, row - std::ssize(wanted), row).copy_from(index_select(block, 0, from_values(wanted)));
  }
}

}  // namespace

SavedRun::SavedRun(const std::filesystem::path& path, const SavedRunOptions& options, const Registry& registry)
    : config_(load_saved_config(path, options.overrides, registry)),
      checkpoint_(open_saved_checkpoint(path, options)),
      preprocessor_(config_.data.shared),
      data_(checkpoint_ ? checkpoint_->manifest().data : DataRecord{.layout = preprocessor_.layout()}),
      model_(load_model(config_, layout(), checkpoint_)) {}

Image SavedRun::read_image(const std::filesystem::path& path) const {
  return tessera::read_image(path, preprocessor_.decoding());
}

Tensor SavedRun::prepare(std::vector<Image> images) const {
  Shape shape = preprocessor_.layout().shape;
  const int64_t bytes = element_count(shape);
  shape.insert(shape.begin(), std::ssize(images));
  const Tensor inputs = empty_strided(shape, channels_last_strides(shape), {DType::uint8});
  RandomStream unused(RandomKey{});
  for (int64_t row = 0; row < std::ssize(images); ++row) {
    preprocessor_.apply(std::move(images[row]), unused, std::span(inputs.data<uint8_t>() + row * bytes, bytes));
  }
  return inputs;
}

Tensor SavedRun::embed(const Tensor& inputs, const EmbedOptions& options) const {
  require<InputError>(inputs.rank() > 0 && Shape(inputs.shape().begin() + 1, inputs.shape().end()) == layout().shape,
                      "cannot embed a batch of {}: the run was trained on samples of the shape {}", inputs,
                      layout().shape);
  const NoGrad no_grad;
  const std::scoped_lock lock(turn_);
  const Tensor rows = with_memory_advice("Lower eval.batch_size.", [&] {
    return wide_features_of(network(), inputs.to(compute().device), config_.data.shared, options.flip);
  });
  return options.normalize ? normalize(rows) : rows;
}

DatasetPointer SavedRun::shared_training_outline() const {
  const std::scoped_lock lock(turn_);
  if (outline_) return outline_;
  outline_ = checkpoint_ ? checkpoint_->training_outline() : dataset_outline(config_.model.weights.path, data_);
  return outline_;
}

std::string SavedRun::class_name(int64_t label) const {
  require(0 <= label && label < classes(), "class_name: there is no class {} among {}", label, classes());
  return training_outline().class_name(label);
}

ClassShard SavedRun::read_class_rows(const std::vector<int64_t>& labels) const {
  config_.model.weights.place.require(checkpoint_.has_value(),
                                      "these weights have no classes, but can search a gallery");
  checkpoint_->verify_class_rows();
  const int64_t count = labels.empty() ? classes() : std::ssize(labels);
  const auto read = [&](const std::string& name, const Shape& shape, DType dtype) {
    const Tensor rows = empty(shape, {dtype, compute().device});
    if (labels.empty()) checkpoint_->read_class_rows(name, 0, rows);
    read_some_rows(*checkpoint_, name, labels, rows);
    return rows;
  };
  const int64_t centres = config_.head.sub_centers;
  const DType full = wide(compute().dtype);
  const bool narrow = config_.head.storage == DType::bfloat16 && full == DType::float32;
  const Shape shape = centres > 1 ? Shape{count, centres, features()} : Shape{count, features()};
  return {read("head.weight", shape, narrow ? DType::bfloat16 : full),
          checkpoint_->has_class_rows("head.bias") ? read("head.bias", {count}, full) : Tensor{}};
}

const ClassShard& SavedRun::class_rows() const {
  const std::scoped_lock lock(turn_);
  if (!class_rows_.weight.defined()) class_rows_ = read_class_rows();
  return class_rows_;
}

const SavedRun::Candidates& SavedRun::candidates() const {
  if (candidates_.rows.weight.defined()) return candidates_;
  std::vector<LabelRange> gaps = checkpoint_ ? checkpoint_->empty_classes() : std::vector<LabelRange>();
  if (gaps.empty()) return candidates_ = {class_rows()};
  gaps.push_back({classes(), classes()});
  std::vector<int64_t> labels;
  for (int64_t label = 0; const auto [first, end] : gaps) {
    while (label < first) labels.push_back(label++);
    label = end;
  }
  require<InputError>(!labels.empty(), "{}: no training sample had a class", checkpoint_->folder());
  return candidates_ = {read_class_rows(labels), from_values(labels)};
}

std::optional<int64_t> SavedRun::Candidates::row_of(int64_t label) const {
  if (!labels.defined()) return 0 <= label && label < rows.weight.size(0) ? std::optional(label) : std::nullopt;
  const std::span all(labels.data<int64_t>(), labels.numel());
  const auto found = std::ranges::lower_bound(all, label);
  return found != all.end() && *found == label ? std::optional(found - all.begin()) : std::nullopt;
}

HeadOptions SavedRun::scoring_head() const {
  HeadOptions head{.kind = config_.head.classifier_options().head.kind, .scale = 1};
  if (candidates().rows.weight.dtype() == DType::bfloat16) head.precision = DType::float32;
  return head;
}

Tensor SavedRun::as_scores(const Tensor& logits, const Tensor& embeddings) const {
  const HeadOptions head = scoring_head();
  if (head.kind != HeadKind::fc) return logits;
  const Tensor any_labels = zeros({embeddings.size(0)}, {DType::int64, embeddings.device()});
  return exp(logits - unsqueeze(shard_loss(embeddings, any_labels, candidates().rows, head).log_normalisers, 1));
}

TopK SavedRun::classify(const Tensor& embeddings, int64_t k) const {
  const NoGrad no_grad;
  const std::scoped_lock lock(turn_);
  const auto& [rows, labels] = candidates();
  const TopK best = shard_topk(embeddings, k, rows, scoring_head());
  if (!labels.defined()) return {as_scores(best.values, embeddings), best.indices};
  const Tensor classes = index_select(labels, 0, flatten(best.indices).to(Device::cpu()));
  return {as_scores(best.values, embeddings), reshape(classes, best.indices.shape()).to(embeddings.device())};
}

Tensor SavedRun::score_labels(const Tensor& embeddings, const std::vector<int64_t>& labels) const {
  const int64_t count = std::ssize(labels);
  require(count > 0 && embeddings.rank() == 2 && embeddings.size(0) == count, "score_labels: got {} for {} labels",
          embeddings, count);
  const NoGrad no_grad;
  const std::scoped_lock lock(turn_);
  const Candidates& all = candidates();
  std::vector<int64_t> rows(count);
  std::ranges::transform(labels, rows.begin(), [&](int64_t label) { return all.row_of(label).value_or(-1); });
  const Tensor found = from_values(rows);
  const auto of_labels = [index = maximum(found, 0).to(embeddings.device())](const Tensor& of_all) {
    return of_all.defined() ? index_select(of_all, 0, index) : Tensor{};
  };
  const Tensor logits =
      shard_logits(embeddings, {of_labels(all.rows.weight), of_labels(all.rows.bias)}, scoring_head());
  const Tensor diagonal = logits.as_strided({count, 1}, {count + 1, 1});
  return where(found >= 0, flatten(as_scores(diagonal, embeddings)).to(Device::cpu()), NAN);
}

}  // namespace tessera
