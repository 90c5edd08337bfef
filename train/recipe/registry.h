#pragma once

#include <tessera/train/data/options.h>
#include <tessera/train/recipe/model.h>
#include <tessera/train/recipe/task.h>

namespace tessera {

using DatasetMaker = DatasetPointer(const DatasetContext&);

/// The types that a config may name. A program adds its own to the built-in ones, and passes the result to `run_cli`:
///
///   Registry registry = builtin_registry();
///   registry.models.add<MlpOptions>("mlp", "A stack of linear layers.", make_mlp);
struct Registry {
  config::Catalog<TaskMaker> tasks;
  config::Catalog<ModelMaker> models;
  config::Catalog<DatasetMaker> datasets;
};

Registry builtin_registry();

}  // namespace tessera
