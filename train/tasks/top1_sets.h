#pragma once

#include <tessera/train/tasks/task.h>

namespace tessera {

/// For a task whose only metric is top1: the context's evaluation sets under the training set's labels. `figures` is
/// all that it reports of a set. Throws `InputError` if a set asks for another metric or has other classes, or if
/// `eval.best` is none of the figures.
std::vector<DatasetPointer> sets_for_top1(const TaskContext& context, const std::vector<std::string>& figures);

}  // namespace tessera
