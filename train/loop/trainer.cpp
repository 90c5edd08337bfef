#include <tessera/core/graph.h>
#include <tessera/core/log.h>
#include <tessera/core/random.h>
#include <tessera/distributed/collectively.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/logging/stopwatch.h>
#include <tessera/train/loop/checkpointing.h>
#include <tessera/train/loop/input_watch.h>
#include <tessera/train/loop/journal.h>
#include <tessera/train/loop/learner.h>
#include <tessera/train/loop/throughput.h>
#include <tessera/train/loop/trainer.h>
#include <tessera/train/recipe/devices.h>
#include <tessera/train/recipe/open_sets.h>
#include <tessera/train/utilities/memory_advice.h>

namespace tessera {
namespace {

class Trainer {
 public:
  Trainer(const TaskContext& context, Journal& journal, std::function<bool()> stop_requested)
      : config_(context.config),
        context_(context),
        group_(context.group),
        journal_(journal),
        stop_requested_(std::move(stop_requested)),
        store_(journal.paths().checkpoints(), group_),
        resumed_(find_resume_point(store_, config_, *context.training)),
        step_(resumed_ ? resumed_->manifest().step : 0),
        batch_advice_(
            text("Lower data.batch_size, which is {}. Or raise train.accumulate.", config_.data.shared.batch_size)),
        learner_(context),
        peak_lr_(learner_.optimizer().lr().item()),
        loader_(with_memory_advice(batch_advice_, [&] { return Loader(context.training, loader_options()); })),
        total_steps_(config_.train.steps.value_or(config_.train.epochs * loader_.steps_per_epoch())) {}

  TrainResult run() {
    start();
    const int64_t last_step = std::min(total_steps_, config_.train.stop_at.value_or(total_steps_));
    Graph graph(context_.compute.device, [this] { learner_.learn_from(loader_.batch()); },
                {.capture = config_.train.graph});
    bool interrupted = false;
    while (step_ < last_step && !interrupted) {
      learner_.begin_step(step_, total_steps_);
      ++step_;
      loader_.next();
      const Duties due = agree_on_duties();
      learner_.optimizer().set_lr(learning_rate());
      with_memory_advice(batch_advice_, [&] { graph.run(); });

      interrupted = due.stop && step_ < last_step;
      const bool leaving = interrupted || step_ == last_step;
      if (leaving || due.report) report();
      if (leaving || due.save) save();  // first, so that a bad evaluation file costs no work
      if (due.evaluate && step_ < total_steps_ && !interrupted) evaluate_now();
    }
    finish(interrupted);
    return {latest_, interrupted};
  }

 private:
  /// What follows the present step.
  struct Duties {
    bool report;
    bool save;
    bool evaluate;
    bool stop;
  };

  /// Clocks and signals differ between ranks, so what is due on one is done by all. They meet before the step, when
  /// each has its batch: a rank that fails or stalls in reading then leaves no GPU waiting for it.
  Duties agree_on_duties() const {
    const std::vector<int64_t> votes =
        sum_over_ranks(group_, {reports_.due(step_), saves_.due(step_), evaluations_.due(step_), stop_requested_()});
    return {votes[0] > 0, votes[1] > 0, votes[2] > 0, votes[3] > 0};
  }

  double learning_rate() const { return peak_lr_ * config_.schedule.factor(step_, total_steps_); }

  LoaderOptions loader_options() const {
    return {.batch_size = config_.data.shared.batch_size,
            .device = context_.compute.device,
            .seed = static_cast<uint64_t>(config_.seed),
            .first_step = step_,
            .rank = group_.rank(),
            .ranks = group_.size(),
            .parts = config_.train.accumulate,
            .workers = config_.data.shared.workers};
  }

  /// Brings the tensors and the run folder to the present step.
  void start() {
    if (resumed_) {
      run_collectively(group_, [&] { resumed_->load(learner_.state()); });
      seed_generators(resumed_->manifest().generator);
      restore_conv_plans(resumed_->manifest().conv_plans);
    } else {
      load_first_weights(learner_.module(), context_);
    }
    store_.continue_from(step_);
    // An evaluation follows its step's save, so the run may have ended between the two.
    const bool owes_evaluation = resumed_ && step_ < total_steps_ && evaluations_.falls_on(step_);
    latest_ = journal_.begin({.config = config_.resolved,
                              .training = *context_.training,
                              .seed = static_cast<uint64_t>(config_.seed),
                              .facts = summarize_run(context_, learner_.module(), total_steps_),
                              .step = step_,
                              .total_steps = total_steps_,
                              .evaluates_again = owes_evaluation || step_ == total_steps_});
    if (resumed_) log_info("Resuming from step {}", step_);
    if (owes_evaluation) evaluate_now();
    throughput_ = ThroughputMeter(step_);
  }

  void finish(bool interrupted) {
    if (interrupted) {
      log_info("Interrupted at step {} of {}. The same command resumes.", step_, total_steps_);
    } else if (step_ < total_steps_) {
      log_info("Stopped at step {} of {}. To go on, run again with a later train.stop_at, or none.", step_,
               total_steps_);
    } else {
      evaluate_now();
      log_info("Finished. The run is in {}", journal_.paths().folder);
    }
    journal_.end();
    report_skipped_samples(context_);
  }

  /// Waits for the device, so it comes before anything that is timed.
  void require_finite() const {
    const auto failed = learner_.optimizer().failed_step().item<int64_t>();
    run_collectively(group_, [&] {
      if (failed == 0) return;
      const std::vector<int64_t> saved = store_.steps();
      fail(
          "the loss or a gradient is not finite at step {}. {}. A lower optimizer.lr, a longer schedule.warmup or "
          "train.clip_norm may help.",
          failed,
          saved.empty() ? "Nothing was saved before it"
                        : text("The last good checkpoint is {}", store_.folder_of(saved.back())));
    });
  }

  void record(Split split, Metrics values) {
    latest_ = {step_, split, std::move(values)};
    journal_.record(latest_);
  }

  void report() {
    require_finite();
    const ThroughputMeter::Lap lap = throughput_.lap(step_, loader_.seconds_waited());
    wait_watch_.note(lap.seconds, lap.data_wait);
    const Progress progress{.step = step_,
                            .total_steps = total_steps_,
                            .epoch = static_cast<double>(step_) / loader_.steps_per_epoch(),
                            .meters = learner_.take_meters(),
                            .lr = learning_rate(),
                            .samples_per_second = config_.data.shared.batch_size / lap.seconds_per_step,
                            .data_wait = lap.data_wait,
                            .seconds_left = throughput_.seconds_for(total_steps_ - step_)};
    Metrics values = progress.figures();
    values.merge(learner_.take_grad_norms());
    record(Split::train, std::move(values));
    journal_.show(progress);
    reports_.done();
  }

  void save() {
    require_finite();
    const Stopwatch watch;
    store_.save({.step = step_,
                 .recipe = config::recipe_of(config_.resolved),
                 .generator = generator_key(context_.compute.device),
                 .conv_plans = conv_plans()},
                learner_.state(), *context_.training);
    saved_step_ = step_;
    store_.keep_last(config_.train.keep_checkpoints);
    log_info("Saved {}", store_.folder_of(step_));
    throughput_.exclude(watch.seconds());
    saves_.done();
  }

  void evaluate_now() {
    if (context_.evaluation.empty()) return;
    require_finite();
    const Stopwatch watch;
    const RandomKey key = generator_key(context_.compute.device);
    Metrics all;
    for (Metrics& metrics : learner_.evaluate(context_.evaluation)) {
      record(Split::eval, metrics);
      log_info("Evaluation at step {}: {}", step_, to_string(metrics));
      all.merge(metrics);
    }
    latest_.values = std::move(all);
    journal_.show(learner_.draw());
    seed_generators(key);  // when evaluations happen is no part of the recipe, even if they draw numbers
    throughput_.exclude(watch.seconds());
    keep_if_best(latest_, context_, store_, [this] {
      if (saved_step_ != step_) save();
    });
    evaluations_.done();
  }

  const RunConfig& config_;
  const TaskContext& context_;
  Group group_;
  Journal& journal_;
  std::function<bool()> stop_requested_;
  CheckpointStore store_;
  std::optional<Checkpoint> resumed_;
  int64_t step_;  // how many are done, or queued on the device
  int64_t saved_step_ = step_;
  std::string batch_advice_;
  Learner learner_;
  double peak_lr_;
  Loader loader_;
  int64_t total_steps_;
  ThroughputMeter throughput_;
  WaitWatch wait_watch_{config_.data.shared};
  Cadence reports_{config_.train.log_every};
  Cadence saves_{config_.train.checkpoint_every};
  Cadence evaluations_{config_.eval.every};
  MetricsRecord latest_;
};

}  // namespace

TrainResult train(const RunConfig& config, const TrainOptions& options) {
  const Stopwatch running;
  const auto stop_requested = [&] {
    const std::optional<config::Duration>& limit = config.train.max_time;
    return (limit && running.seconds() >= limit->seconds) || (options.stop_requested && options.stop_requested());
  };
  const Group world = Group::world();
  const TensorOptions compute = join_ranks(config, world);
  run_collectively(world, [&] { config.require_even_shares(world.size()); });
  const DatasetPointer training = open_training_set(config, world);
  const TaskContext context{config, training, open_evaluation_sets(config, *training, world), compute, world};
  Journal journal(config.output, world, options.progress);
  try {
    return Trainer(context, journal, stop_requested).run();
  } catch (const std::exception& error) {
    journal.note_error(with_origin(world, error));
    throw;
  }
}

}  // namespace tessera
