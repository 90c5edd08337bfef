#include <tessera/ops/ops.h>
#include <tessera/train/tasks/gaze/episodes.h>

namespace tessera::gaze {
namespace {

/// Its probability is exactly 0. It is finite, so that the entropy's 0 * log 0 is 0 too.
constexpr double barred_score = -1e30;

/// The largest of the log-probabilities plus Gumbel noise is a sample from them.
Tensor with_gumbel_noise(const Tensor& scores) {
  return scores - log(-log(maximum(rand(scores.shape(), scores.options()), 1e-9)));
}

Tensor stack_steps(std::vector<Tensor> steps) {
  for (Tensor& step : steps) step = unsqueeze(step, 2);
  return concatenate(steps, 2);
}

}  // namespace

Episodes play(Network& network, const Tensor& embeddings, const PlayOptions& options) {
  const int64_t batch = embeddings.size(0);
  const int64_t stop = embeddings.size(1);
  const TensorOptions flags{DType::boolean, embeddings.device()};
  const Tensor patches = arange(stop, embeddings.device());
  const bool samples = options.temperature.defined();

  Tensor seen = zeros({batch, options.samples, stop}, flags);
  Tensor going = ones({batch, options.samples}, flags);
  Network::Scores scores = network.score(embeddings, seen);
  std::vector<Tensor> class_scores{scores.classes};
  std::vector<Tensor> log_probabilities;
  std::vector<Tensor> actions;
  std::vector<Tensor> acted;
  for (int64_t step = 0; step < options.steps; ++step) {
    const Tensor barred = concatenate({seen, full({batch, options.samples, 1}, step == 0 ? 1 : 0, flags)}, 2);
    const Tensor tempered = samples ? scores.actions / options.temperature : scores.actions;
    const Tensor policy = log_softmax(where(barred, barred_score, tempered));
    const Tensor action = argmax(samples ? with_gumbel_noise(policy.detach()) : policy.detach());
    log_probabilities.push_back(policy);
    actions.push_back(action);
    acted.push_back(going);

    seen = seen | (unsqueeze(going, 2) & (unsqueeze(action, 2) == patches));
    going = going & (action != stop);
    scores = network.score(embeddings, seen);
    class_scores.push_back(scores.classes);
  }
  Episodes episodes{seen, stack_steps(class_scores), stack_steps(log_probabilities), stack_steps(actions),
                    stack_steps(acted)};
  episodes.picked = episodes.acted & (episodes.actions != stop);
  return episodes;
}

Tensor advantages(const Tensor& rewards, const Tensor& acted, double gamma) {
  const Tensor returns = discounted_cumsum_right(where(acted, rewards, 0), gamma, {.done = !acted});
  const Tensor members = maximum(sum(acted, {1}, true), 1).to(returns.dtype());
  return where(acted, returns - sum(returns, {1}, true) / members, 0);
}

}  // namespace tessera::gaze
