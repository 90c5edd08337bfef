// The policy at work, and what it learns from that. Every episode runs for the same number of steps, and is padded
// after it stops, so that shapes are fixed and a graph can replay it all.
#pragma once

#include <tessera/train/tasks/gaze/network.h>

namespace tessera::gaze {

/// G episodes of T steps on each of B images of N patches.
struct Episodes {
  Tensor seen;               ///< bool [B, G, N]: the patches chosen by the end.
  Tensor class_scores;       ///< [B, G, T + 1, classes]: before the first step, and after each.
  Tensor log_probabilities;  ///< [B, G, T, N + 1], of each action.
  Tensor actions;            ///< int64 [B, G, T]: a patch, or N to stop.
  Tensor acted;              ///< bool [B, G, T]: false for padding.
  Tensor picked;             ///< bool [B, G, T]: whether the step took a patch.
};

struct PlayOptions {
  int64_t steps;
  int64_t samples = 1;  ///< G
  Tensor temperature;   ///< One element. Without it, each step takes the likeliest action.
};

/// No episode takes a patch twice, or stops before it has one.
Episodes play(Network& network, const Tensor& embeddings, const PlayOptions& options);

/// How much better than its group each step turned out: its discounted return, less the mean return of the image's
/// episodes that acted at that step. All are [B, G, T], and padding gives 0.
Tensor advantages(const Tensor& rewards, const Tensor& acted, double gamma);

}  // namespace tessera::gaze
