#include <tessera/train/loop/advice.h>
#include <tessera/train/recipe/run_config.h>

namespace tessera {

std::string batch_memory_advice(const TaskContext& context) {
  const DataOptions& data = context.config.data.shared;
  std::string advice = data.batch_size > context.group.size()
                           ? text("Lower data.batch_size, which is {}.", data.batch_size)
                           : "A single sample is too much.";
  if (context.training->layout().dtype == DType::uint8) {
    advice += text(" A data.size below {} x {} needs less.", data.height(), data.width());
  }
  return advice;
}

std::string step_memory_advice(const TaskContext& context) {
  const RunConfig& config = context.config;
  std::string advice = batch_memory_advice(context);
  if (config.samples_per_pass() > context.group.size()) advice += " Or raise train.accumulate.";
  if (config.head.classifier_options().head.workspace > 0) advice += " Or lower head.workspace.";
  if (config.train.log_grad_norms) advice += " Or set train.log_grad_norms=false.";
  return advice;
}

std::string divergence_advice(const RunConfig& config) {
  return text("A lower optimizer.lr, a longer schedule.warmup or {}train.clip_norm may help.",
              config.train.clip_norm > 0 ? "a lower " : "");
}

std::string bad_sample_advice(const TaskContext& context) {
  const bool could_skip =
      context.config.data.shared.on_error == OnError::stop && !context.training->origin(0).file.empty();
  return could_skip ? "Repair it, or set data.on_error=skip." : "";
}

}  // namespace tessera
