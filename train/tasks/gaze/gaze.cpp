#include <algorithm>
#include <cmath>

#include <tessera/distributed/collectively.h>
#include <tessera/ops/ops.h>
#include <tessera/train/config/section.h>
#include <tessera/train/evaluation/options.h>
#include <tessera/train/metrics/retrieval.h>
#include <tessera/train/recipe/run_config.h>
#include <tessera/train/recipe/task.h>
#include <tessera/train/report/figures.h>
#include <tessera/train/tasks/gaze/episodes.h>
#include <tessera/train/tasks/gaze/gaze.h>
#include <tessera/train/tasks/gaze/sheet.h>
#include <tessera/train/utilities/unnormalize.h>

namespace tessera {
namespace gaze {
namespace {

constexpr int64_t images_on_sheet = 48;

Grid grid_of(const GazeOptions& options, const TaskContext& context) {
  const auto [shape, dtype] = context.training->layout();
  context.config.task.place.require(dtype == DType::uint8 && shape.size() == 3,
                                    "gaze needs images, but the samples are {}{}", dtype, shape);
  options.patch_place.require(shape[1] % options.patch == 0 && shape[2] % options.patch == 0,
                              "is {}, which does not divide images of {} by {} pixels", options.patch, shape[1],
                              shape[2]);
  const Grid grid{shape[0], shape[1] / options.patch, shape[2] / options.patch, options.patch};
  options.glimpses_place.require(options.glimpses <= grid.count(), "is {}, but an image has only {} patches",
                                 options.glimpses, grid.count());
  return grid;
}

/// The mean of `values` over all elements, of which those outside `mask` count as 0. A divisor that does not depend on
/// the data keeps the gradient the same however a batch is split.
Tensor masked_mean(const Tensor& values, const Tensor& mask) { return mean(where(mask, values, 0)); }

class GazeTask : public Task {
 public:
  GazeTask(const GazeOptions& options, const TaskContext& context)
      : options_(options),
        context_(context),
        grid_(grid_of(options, context)),
        evaluation_(sets_for_top1(context, {"top1", "top1_random", "patches"})),
        network_({grid_, options.width, options.depth, context.training->classes()}),
        temperature_(full({}, options.temperature.temp_start, {wide(context.compute.dtype), context.compute.device})) {
    network_.to(context.compute);
  }

  nn::Module& module() override { return network_; }

  void begin_step(int64_t done, int64_t total) override {
    temperature_.fill(scheduled_temperature(done, total, options_.temperature));
  }

  Tensor loss(const Batch& batch, Meters& meters) override {
    const Tensor embeddings = network_.embed(normalized(batch));
    const Episodes episodes = play(network_, embeddings, {options_.glimpses, options_.samples, temperature_});
    const Tensor labels = reshape(batch.labels, {-1, 1, 1});
    const Tensor acted = episodes.acted & (labels >= 0);

    // A step is paid what its patch takes off the classifier's loss.
    const Tensor losses = losses_by_step(episodes.class_scores, labels);
    const Tensor after = slice(losses, 2, 1, losses.size(2));
    const Tensor rewards = where(episodes.picked, (slice(losses, 2, 0, -1) - after).detach() - options_.cost, 0);

    const Tensor& policy = episodes.log_probabilities;
    const Tensor taken = squeeze(gather(policy, 3, unsqueeze(episodes.actions, 3)), 3);
    const Tensor entropy = -sum(exp(policy) * policy, {3});
    const Tensor gain = advantages(rewards, acted, options_.gamma) * taken + options_.entropy * temperature_ * entropy;

    // The classifier also practises on random patches, so that it is a fair judge of them.
    const Tensor at_random =
        network_.classify(embeddings, random_patches(randn({batch.size(), grid_.count()}, on_device())));
    const Tensor random_loss = mean(cross_entropy(at_random, batch.labels, {.per_sample = true}));

    const Tensor last_scores = slice(episodes.class_scores.detach(), 2, -1, losses.size(2));
    meters.add("top1", sum(argmax(last_scores) == labels), sum(labels >= 0) * options_.samples);
    meters.add("patches", mean(sum(episodes.picked, {2}).to(temperature_.dtype())));
    meters.add("entropy", sum(where(acted, entropy.detach(), 0)), sum(acted));
    meters.add("temperature", temperature_);
    return masked_mean(after, episodes.picked) + random_loss / options_.samples - masked_mean(gain, acted);
  }

  Metrics evaluate(size_t set) override {
    const RunConfig& config = context_.config;
    const Group& group = context_.group;
    Loader loader(evaluation_[set],
                  evaluation_loading(*evaluation_[set], config.evaluation_options(), context_.compute.device, group));
    Meters meters;
    for (int64_t step = 0; step < loader.steps_per_epoch(); ++step) {
      const Batch batch = run_collectively(group, [&] { return loader.next(); });
      const Tensor embeddings = network_.embed(normalized(batch));
      const Tensor labelled = sum(batch.labels >= 0);
      const Gazing chosen = chosen_patches(embeddings);
      meters.add("top1", count_correct(network_.classify(embeddings, chosen), batch.labels), labelled);
      meters.add("patches", sum(!chosen.padded), full({}, batch.size(), {DType::int64, labelled.device()}));

      // Drawn by sample, and so the same in every evaluation.
      const Tensor lots = empty({batch.size(), grid_.count()}, on_device());
      fill_normal(lots, 1, {static_cast<uint64_t>(config.seed), purpose("random patches")},
                  loader.position() * grid_.count());
      meters.add("top1_random", count_correct(network_.classify(embeddings, random_patches(lots)), batch.labels),
                 labelled);
    }
    Metrics metrics = meters.take(group);
    if (metrics.contains("top1") && std::isnan(metrics["top1"])) metrics["patches"] = NAN;  // they were chosen blindly
    return metrics;
  }

  void draw(Figures& figures) override {
    const RunConfig& config = context_.config;
    const DatasetPointer& samples = evaluation_.front();
    LoaderOptions loading = evaluation_loading(*samples, config.evaluation_options(), context_.compute.device, Group());
    loading.batch_size = std::min(images_on_sheet, samples->size());
    Loader loader(samples, loading);
    const Batch batch = loader.next();
    const Tensor images = normalized(batch);
    const Tensor embeddings = network_.embed(images);
    const Gazing chosen = chosen_patches(embeddings);
    const UnNormalize to_pixels(config.data.shared.mean, config.data.shared.std);
    Image sheet = draw_sheet(grid_, to_pixels(images), gazing_mask(chosen.positions, grid_.count()),
                             is_correct(embeddings, chosen, batch));
    figures.pictures.push_back(
        {"gaze", "The patches that the policy chose: green if the class was right, else red.", std::move(sheet)});
  }

 private:
  TensorOptions on_device() const { return {.device = context_.compute.device}; }

  Tensor normalized(const Batch& batch) const {
    const DataOptions& data = context_.config.data.shared;
    return normalize_images(batch.inputs, data.mean, data.std, context_.compute.dtype);
  }

  /// The cross-entropy of each row of `scores` [B, G, T + 1, classes], for `labels` [B, 1, 1].
  static Tensor losses_by_step(const Tensor& scores, const Tensor& labels) {
    const Shape shape(scores.shape().begin(), scores.shape().end() - 1);
    const Tensor rows = reshape(scores, {-1, scores.size(-1)});
    return reshape(cross_entropy(rows, flatten(expand(labels, shape)), {.per_sample = true}), shape);
  }

  Gazing chosen_patches(const Tensor& embeddings) {
    return gazing_positions(squeeze(play(network_, embeddings, {options_.glimpses}).seen, 1), options_.glimpses);
  }

  /// As many patches as the policy may take: those that drew the highest `lots` [B, N].
  Gazing random_patches(const Tensor& lots) const {
    const Tensor positions = topk(lots, options_.glimpses).indices;
    return {positions, positions < 0};
  }

  Tensor is_correct(const Tensor& embeddings, const Gazing& gazing, const Batch& batch) {
    return argmax(network_.classify(embeddings, gazing)) == batch.labels;
  }

  GazeOptions options_;
  TaskContext context_;
  Grid grid_;
  std::vector<DatasetPointer> evaluation_;
  Network network_;
  Tensor temperature_;  // on the device, where a replayed step finds each new value
};

}  // namespace
}  // namespace gaze

void describe(config::Section& section, GazeOptions& options) {
  section.key("patch", options.patch, "The side of a patch in pixels. It divides the image's.")
      .at_least(1)
      .locate(options.patch_place);
  section.key("glimpses", options.glimpses, "The most patches that the policy may take of an image.")
      .at_least(1)
      .locate(options.glimpses_place);
  section.key("width", options.width, "The size of a patch's embedding, and of each hidden layer.")
      .at_least(1)
      .at_most(1 << 16);
  section.key("depth", options.depth, "Hidden layers after the sum of the embeddings.").at_least(0).at_most(64);
  section.key("samples", options.samples, "Episodes per image. Their mean return is the baseline.")
      .at_least(2)
      .at_most(1 << 16);
  section.key("cost", options.cost, "What a patch must take off the cross-entropy to be worth taking.").at_least(0);
  section.key("gamma", options.gamma, "Discounts the rewards of later steps.").at_least(0).at_most(1);
  section.key("entropy", options.entropy, "Times the temperature, the bonus for the policy's entropy.").at_least(0);
  section.key("temperature", options.temperature, "Divides the policy's scores in training.");
}

std::unique_ptr<Task> make_gaze_task(const GazeOptions& options, const TaskContext& context) {
  return std::make_unique<gaze::GazeTask>(options, context);
}

}  // namespace tessera
