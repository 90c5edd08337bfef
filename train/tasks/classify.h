#pragma once

#include <tessera/train/config/section.h>
#include <tessera/train/recipe/task.h>

namespace tessera {

/// The task has no keys of its own: `model`, `head` and `eval` say it all.
struct ClassifyOptions {};

inline void describe(config::Section&, ClassifyOptions&) {}

/// Trains `model` to give features that `head` sorts into the training set's classes. Its parameters are named
/// "model.*" and "head.*". Each evaluation set judges it by an `Evaluator`.
std::unique_ptr<Task> make_classify_task(const ClassifyOptions& options, const TaskContext& context);

}  // namespace tessera
