#include <tessera/core/graph.h>
#include <tessera/core/log.h>
#include <tessera/core/profile_range.h>
#include <tessera/core/random.h>
#include <tessera/core/stream.h>
#include <tessera/distributed/collectively.h>
#include <tessera/distributed/conv_plans.h>
#include <tessera/distributed/job.h>
#include <tessera/train/data/loader.h>
#include <tessera/train/evaluation/overlap.h>
#include <tessera/train/logging/stopwatch.h>
#include <tessera/train/loop/advice.h>
#include <tessera/train/loop/checkpointing.h>
#include <tessera/train/loop/input_watch.h>
#include <tessera/train/loop/journal.h>
#include <tessera/train/loop/learner.h>
#include <tessera/train/loop/step_undo.h>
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
        step_advice_(step_memory_advice(context)),
        learner_(context),
        peak_lr_(learner_.optimizer().lr().item()),
        loader_(with_memory_advice(batch_memory_advice(context),
                                   [&] { return Loader(context.training, loader_options()); })),
        total_steps_(total_steps_of(config_, *context.training)) {
    if (!context.compute.device.is_cuda()) undo_.emplace(learner_.module());
  }

  TrainResult run() {
    start();
    try {
      return train_to_the_end();
    } catch (const SharedFailure&) {
      save_what_is_sound();
      throw;
    } catch (const std::exception&) {
      if (group_.size() == 1) {
        save_what_is_sound();
      } else if (!context_.compute.device.is_cuda()) {  // GPUs that wait for this rank cannot be called back
        fail_with_the_other_ranks();
      }
      throw;
    }
  }

 private:
  /// What follows a step.
  struct Duties {
    bool report;
    bool save;
    bool evaluate;
    bool stop;
  };

  TrainResult train_to_the_end() {
    const int64_t last_step = std::min(total_steps_, config_.train.stop_at.value_or(total_steps_));
    bool interrupted = false;
    while (step_ < last_step && !interrupted && !out_of_patience_) {
      const Duties due = prepare_step();
      make_step();
      interrupted = due.stop && step_ < last_step;
      const bool leaving = interrupted || step_ == last_step;
      if (leaving || due.report) report();
      if (leaving || due.save) save();  // first, so that a kill during the evaluation costs no work
      if (due.evaluate && step_ < total_steps_ && !interrupted) evaluate_now();
    }
    finish(interrupted);
    return {latest_, interrupted};
  }

  /// Clocks and signals differ between ranks, so what is due on one is done by all. They meet before the step, when
  /// each has its batch: a rank that fails or stalls in reading then leaves no GPU waiting for it.
  Duties prepare_step() {
    bool stop = false;
    std::exception_ptr failure;
    try {
      learner_.begin_step(step_, total_steps_);
      load_batch();
      stop = stop_requested_();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
    const int64_t next = step_ + 1;
    const std::vector<int64_t> votes = sum_over_ranks(
        group_, {reports_.due(next), saves_.due(next), evaluations_.due(next), stop, failure != nullptr});
    if (votes[4] > 0) {
      run_collectively(group_, [&] {
        if (failure) std::rethrow_exception(failure);
      });
    }
    return {votes[0] > 0, votes[1] > 0, votes[2] > 0, votes[3] > 0};
  }

  void load_batch() {
    const ProfileRange range("input");
    try {
      loader_.next();
    } catch (const InputError& fault) {
      const std::string advice = bad_sample_advice(context_);
      if (advice.empty()) throw;
      const std::string_view cause = fault.what();
      fail<InputError>("{}{} {}", cause, cause.ends_with('.') ? "" : ".", advice);
    }
  }

  void make_step() {
    const ProfileRange range("step");
    const bool needs_graph = learner_.set_frozen(config_.model.is_frozen_after(step_, total_steps_)) || !graph_;
    if (needs_graph) {
      synchronize(context_.compute.device);  // a replay may still be using the last graph's memory
      graph_.emplace(
          context_.compute.device, [this] { learner_.learn_from(loader_.batch()); },
          GraphOptions{.capture = config_.train.graph});
    }
    learner_.optimizer().set_lr(learning_rate(step_ + 1));
    if (undo_) undo_->mark();
    within_step_ = true;
    with_memory_advice(step_advice_, [&] { graph_->run(); });
    within_step_ = false;
    ++step_;
    if (needs_graph) agree_on_conv_plans(group_);  // a graph's first run chooses them, and its second is still eager
  }

  /// Follows a failure that perhaps only this rank knows of.
  void fail_with_the_other_ranks() {
    try {
      std::rethrow_exception(share_failure(group_, std::current_exception()));
    } catch (const SharedFailure&) {
      save_what_is_sound();
      throw;
    }
  }

  /// Follows a failure that every rank knows of. That failure is the one to report, whatever happens here.
  void save_what_is_sound() {
    try {
      const bool diverged = learner_.optimizer().failed_step().item<int64_t>() != 0;
      const bool spoilt = diverged || (within_step_ && (!undo_ || learner_.half_updated()));
      const std::vector<int64_t> votes = sum_over_ranks(group_, {spoilt || saved_step_ == step_, within_step_});
      const bool at_one_step = votes[1] == 0 || votes[1] == group_.size();
      if (votes[0] > 0 || !at_one_step) return;
      if (within_step_) undo_->undo();
      if (key_before_evaluation_) seed_generators(*key_before_evaluation_);
      save();
      log_info("The run has failed, but will resume from step {}", step_);
    } catch (const std::exception& error) {
      log_warning("{}", error.what());
    }
  }

  double learning_rate(int64_t step) const { return peak_lr_ * config_.schedule.factor(step, total_steps_); }

  LoaderOptions loader_options() const {
    LoaderOptions options = training_loader_options(config_, group_, context_.compute.device);
    options.first_step = step_;
    return options;
  }

  /// Brings the tensors and the run folder to the present step.
  void start() {
    if (resumed_) {
      run_collectively(group_, [&] { resumed_->load(learner_.state()); });
      seed_generators(resumed_->manifest().generator);
      restore_conv_plans(resumed_->manifest().conv_plans);
    } else {
      load_first_weights(learner_.module(), context_);
      learner_.begin_run();
    }
    store_.continue_from(step_, step_ < total_steps_ ? std::optional(config_.train.keep_checkpoints) : std::nullopt);
    // An evaluation follows its step's save, so the run may have ended between the two. One that ran out of patience
    // is judged again, since `eval` may have changed.
    const bool owes_evaluation = !resumed_ ? config_.eval.at_start
                                           : step_ < total_steps_ && (evaluations_.falls_on(step_) ||
                                                                      is_out_of_patience(config_.eval, store_, step_));
    latest_ = journal_.begin({.config = config_.resolved,
                              .training = *context_.training,
                              .seed = static_cast<uint64_t>(config_.seed),
                              .facts = summarize_run(context_, learner_.module(), total_steps_),
                              .step = step_,
                              .total_steps = total_steps_,
                              .evaluates_again = owes_evaluation || step_ == total_steps_});
    on_first_rank(group_, [&] {
      keep_roster(config_, *context_.training, resumed_.has_value());
      warn_of_overlap(*context_.training, context_.evaluation, Effort::quick);
    });
    if (resumed_) log_info("Resuming from step {}", step_);
    if (owes_evaluation) evaluate_now();
    throughput_ = ThroughputMeter(step_);
  }

  void finish(bool interrupted) {
    if (interrupted) {
      log_info("Interrupted at step {} of {}. The same command resumes.", step_, total_steps_);
    } else if (out_of_patience_) {
      if (saved_step_ != step_) save();
      log_info("Finished at step {} of {}: {} did not get better in {} evaluations. The run is in {}", step_,
               total_steps_, config_.eval.best, config_.eval.patience.value_or(0), journal_.paths().folder);
    } else if (step_ < total_steps_) {
      log_info("Stopped at step {} of {}. To go on, run again with a later train.stop_at, or none.", step_,
               total_steps_);
    } else {
      evaluate_now();
      log_info("Finished. The run is in {}", journal_.paths().folder);
    }
    journal_.end(interrupted);
    report_skipped_samples(context_);
  }

  /// Waits for the device, so it comes before anything that is timed.
  void require_finite() const {
    const auto failed = learner_.optimizer().failed_step().item<int64_t>();
    run_collectively(group_, [&] {
      if (failed == 0) return;
      const std::vector<int64_t> saved = store_.steps();
      fail("the loss or a gradient is not finite at step {}. {}. {}", failed,
           saved.empty() ? "Nothing was saved before it"
                         : text("The last good checkpoint is {}", store_.folder_of(saved.back())),
           divergence_advice(config_));
    });
  }

  void record(Split split, Metrics values) {
    latest_ = {step_, split, std::move(values)};
    run_collectively(group_, [&] { journal_.record(latest_); });
  }

  void report() {
    require_finite();
    const ThroughputMeter::Lap lap = throughput_.lap(step_, loader_.seconds_waited());
    wait_watch_.note(lap.seconds, lap.data_wait);
    const Progress progress{.step = step_,
                            .total_steps = total_steps_,
                            .epoch = static_cast<double>(step_) / loader_.steps_per_epoch(),
                            .meters = learner_.take_meters(),
                            .lr = learning_rate(step_),
                            .samples_per_second = config_.data.shared.batch_size / lap.seconds_per_step,
                            .data_wait = lap.data_wait,
                            .seconds_left = throughput_.seconds_for(total_steps_ - step_)};
    Metrics values = progress.figures();
    values.merge(learner_.take_grad_norms());
    record(Split::train, std::move(values));
    run_collectively(group_, [&] { journal_.show(progress); });
    reports_.done();
  }

  void save() {
    require_finite();
    const Stopwatch watch;
    const ProfileRange range("checkpoint");
    saved_step_ = step_;
    store_.save({.step = step_,
                 .recipe = config::recipe_of(config_.resolved),
                 .generator = generator_key(context_.compute.device),
                 .conv_plans = conv_plans()},
                learner_.state(), *context_.training);
    store_.keep_last(config_.train.keep_checkpoints);
    log_info("Saved {}", store_.folder_of(step_));
    throughput_.exclude(watch.seconds());
    saves_.done();
  }

  void evaluate_now() {
    if (context_.evaluation.empty()) return;
    require_finite();
    const Stopwatch watch;
    const ProfileRange range("evaluation");
    key_before_evaluation_ = generator_key(context_.compute.device);
    Metrics all;
    for (Metrics& metrics : learner_.evaluate(context_.evaluation)) {
      record(Split::eval, metrics);
      log_info("Evaluation at step {}: {}", step_, to_string(metrics));
      all.merge(metrics);
    }
    latest_.values = std::move(all);
    agree_on_conv_plans(group_);
    journal_.show(learner_.draw());
    // When evaluations happen is no part of the recipe, even if they draw numbers.
    seed_generators(*std::exchange(key_before_evaluation_, std::nullopt));
    throughput_.exclude(watch.seconds());
    keep_if_best(latest_, context_, store_, [this] {
      if (saved_step_ != step_) save();
    });
    out_of_patience_ = is_out_of_patience(config_.eval, store_, step_);
    evaluations_.done();
  }

  const RunConfig& config_;
  const TaskContext& context_;
  Group group_;
  Journal& journal_;
  std::function<bool()> stop_requested_;
  CheckpointStore store_;
  std::optional<Checkpoint> resumed_;
  int64_t step_;                // how many are done, or queued on the device
  int64_t saved_step_ = step_;  // or that of a save that failed, which is not tried again
  bool within_step_ = false;
  bool out_of_patience_ = false;
  std::optional<StepUndo> undo_;
  std::optional<RandomKey> key_before_evaluation_;  // while one runs
  std::string step_advice_;
  Learner learner_;
  double peak_lr_;
  Loader loader_;
  int64_t total_steps_;
  ThroughputMeter throughput_;
  WaitWatch wait_watch_{config_.data.shared, config_.data.train.type};
  Cadence reports_{config_.train.log_every};
  Cadence saves_{config_.train.checkpoint_every};
  Cadence evaluations_{config_.eval.every};
  MetricsRecord latest_;
  std::optional<Graph> graph_;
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
  const DatasetPointer training = open_training_set(config, world, compute.device);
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
