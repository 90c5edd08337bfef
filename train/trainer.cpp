#include <tessera/core/graph.h>
#include <tessera/core/random.h>
#include <tessera/train/checkpoint/resume.h>
#include <tessera/train/compute.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/memory_advice.h>
#include <tessera/train/run/folder.h>
#include <tessera/train/run/log_file.h>
#include <tessera/train/run/pace.h>
#include <tessera/train/run/progress.h>
#include <tessera/train/trainer.h>

namespace tessera {
namespace {

std::unique_ptr<nn::Optimizer> make_optimizer(const RunConfig& config, const nn::Module& module) {
  auto optimizer = with_memory_advice(
      model_advice, [&] { return config.optimizer.rule(group_parameters(module, config.optimizer.groups)); });
  optimizer->set_clip_norm(config.train.clip_norm);
  return optimizer;
}

class Trainer {
 public:
  Trainer(const TaskContext& context, const RunFolder& folder, ProgressSink progress)
      : config_(context.config),
        context_(context),
        folder_(folder),
        progress_(std::move(progress)),
        store_(folder.paths().checkpoints()),
        resumed_(find_resume_point(store_, config_, *context.training)),
        step_(resumed_ ? resumed_->manifest().step : 0),
        batch_advice_(text("Lower data.batch_size, which is {}.", config_.data.shared.batch_size)),
        task_(make_task(context)),
        optimizer_(make_optimizer(config_, task_->module())),
        peak_lr_(optimizer_->lr().item()),
        loader_(with_memory_advice(batch_advice_, [&] { return Loader(context.training, loader_options()); })),
        total_steps_(config_.train.steps.value_or(config_.train.epochs * loader_.steps_per_epoch())) {}

  MetricsRecord run() {
    start();
    const int64_t last_step = std::min(total_steps_, config_.train.stop_at.value_or(total_steps_));
    Graph graph(context_.compute.device, [this] { learn_from_batch(); }, {.capture = config_.train.graph});
    while (step_ < last_step) {
      ++step_;
      loader_.next();
      optimizer_->set_lr(learning_rate());
      with_memory_advice(batch_advice_, [&] { graph.run(); });

      if (step_ == last_step || reports_.due(step_)) report();
      if (step_ == last_step || saves_.due(step_)) save();  // first, so that a bad evaluation file costs no work
      if (step_ < total_steps_ && evaluations_.due(step_)) evaluate_now();
    }
    if (step_ < total_steps_) {
      log_info("Stopped at step {} of {}. To go on, run again with a later train.stop_at, or none.", step_,
               total_steps_);
    } else {
      evaluate_now();
      log_info("Finished. The run is in {}", folder_.paths().folder);
    }
    return latest_;
  }

 private:
  /// All of a step that runs on the device. A graph replays it.
  void learn_from_batch() {
    const Tensor loss = task_->loss(loader_.batch(), meters_);
    meters_.add("loss", loss);
    optimizer_->watch(loss);
    loss.backward();
    optimizer_->step();
    optimizer_->zero_grad();
  }

  double learning_rate() const { return peak_lr_ * config_.schedule.factor(step_, total_steps_); }
  TrainingState state() const { return training_state(task_->module(), optimizer_->state()); }

  LoaderOptions loader_options() const {
    return {.batch_size = config_.data.shared.batch_size,
            .device = context_.compute.device,
            .seed = static_cast<uint64_t>(config_.seed),
            .first_step = step_,
            .workers = config_.data.shared.workers};
  }

  /// Brings the tensors and the run folder to the present step.
  void start() {
    if (resumed_) {
      resumed_->load(state());
      seed_generators(resumed_->manifest().generator);
      restore_conv_plans(resumed_->manifest().conv_plans);
    }
    store_.set_aside_after(step_);
    folder_.write_config(config_.resolved);
    drop_records_after(folder_.paths().metrics(), step_, step_ == total_steps_ ? Split::train : Split::eval);
    announce();
    latest_.step = step_;
    pace_ = Pace(step_);
  }

  void announce() const {
    int64_t weights = 0;
    for (const nn::Parameter& parameter : task_->module().parameters()) weights += parameter.master().numel();
    const Dataset& training = *context_.training;
    log_info("Data: {} samples in {} classes, from {}", training.size(), training.classes(), training.source());
    log_info("Model: {} with {} parameters, in {} on {}", config_.model.type, weights, context_.compute.dtype,
             device_name(context_.compute.device));
    log_info("Run: {} steps of {} samples, in {}", total_steps_, config_.data.shared.batch_size, config_.output.path);
    if (resumed_) log_info("Resuming from step {}", step_);
  }

  /// Waits for the device, so it comes before anything that is timed.
  void require_finite() const {
    const auto failed = optimizer_->failed_step().item<int64_t>();
    if (failed == 0) return;
    const std::vector<int64_t> saved = store_.steps();
    fail(
        "the loss or a gradient is not finite at step {}. {}. A lower optimizer.lr, a longer schedule.warmup or "
        "train.clip_norm may help.",
        failed,
        saved.empty() ? "Nothing was saved before it"
                      : text("The last good checkpoint is {}", store_.folder_of(saved.back())));
  }

  void record(Split split, Metrics values) {
    latest_ = {step_, split, std::move(values)};
    append_record(folder_.paths().metrics(), latest_);
  }

  void report() {
    require_finite();
    const Pace::Lap lap = pace_.lap(step_, loader_.seconds_waited());
    const Progress progress{.step = step_,
                            .total_steps = total_steps_,
                            .epoch = static_cast<double>(step_) / loader_.steps_per_epoch(),
                            .meters = meters_.take(),
                            .lr = learning_rate(),
                            .samples_per_second = config_.data.shared.batch_size / lap.seconds_per_step,
                            .data_wait = lap.data_wait,
                            .seconds_left = (total_steps_ - step_) * lap.seconds_per_step};
    Metrics values = progress.meters;
    values.insert({{"epoch", progress.epoch},
                   {"lr", progress.lr},
                   {"samples_per_s", progress.samples_per_second},
                   {"data_wait", progress.data_wait}});
    record(Split::train, std::move(values));
    progress_(to_string(progress));
    reports_.done();
  }

  void save() {
    require_finite();
    const Stopwatch watch;
    store_.save({.step = step_,
                 .recipe = config::recipe_of(config_.resolved),
                 .generator = generator_key(context_.compute.device),
                 .conv_plans = conv_plans()},
                state(), *context_.training);
    store_.keep_last(config_.train.keep_checkpoints);
    log_info("Saved {}", store_.folder_of(step_));
    pace_.exclude(watch.seconds());
    saves_.done();
  }

  void evaluate_now() {
    if (!context_.evaluation) return;
    require_finite();
    const Stopwatch watch;
    const RandomKey key = generator_key(context_.compute.device);
    record(Split::eval, evaluate(*task_));
    seed_generators(key);  // when evaluations happen is no part of the recipe, even if they draw numbers
    log_info("Evaluation at step {}: {}", step_, to_string(latest_.values));
    pace_.exclude(watch.seconds());
    evaluations_.done();
  }

  const RunConfig& config_;
  const TaskContext& context_;
  const RunFolder& folder_;
  ProgressSink progress_;
  CheckpointStore store_;
  std::optional<Checkpoint> resumed_;
  int64_t step_;  // how many are done, or queued on the device
  std::string batch_advice_;
  std::unique_ptr<Task> task_;
  std::unique_ptr<nn::Optimizer> optimizer_;
  double peak_lr_;
  Loader loader_;
  int64_t total_steps_;
  Meters meters_;
  Pace pace_;
  Cadence reports_{config_.train.log_every};
  Cadence saves_{config_.train.checkpoint_every};
  Cadence evaluations_{config_.eval.every};
  MetricsRecord latest_;
};

}  // namespace

MetricsRecord train(const RunConfig& config, const ProgressSink& progress) {
  const TensorOptions compute = choose_compute(config);
  const TaskContext context{config, config.open_training_set(), config.open_evaluation_set(), compute};
  const RunFolder folder(config.output);
  const LogFile log(folder.paths().log());
  const auto show_progress = [&](std::string_view line) {
    if (!progress) return log_message(LogLevel::info, line);
    log.write(LogLevel::info, line);
    progress(line);
  };
  try {
    return Trainer(context, folder, show_progress).run();
  } catch (const std::exception& error) {
    log.write(LogLevel::error, error.what());
    throw;
  }
}

}  // namespace tessera
