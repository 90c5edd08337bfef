// What weights say of themselves: by their shapes, by the config.json and preprocessor_config.json beside them, or by
// the metadata of an export.
#pragma once

#include <tessera/train/config/node.h>
#include <tessera/train/finetune/architecture.h>
#include <tessera/train/finetune/weight_files.h>

namespace tessera {

struct WeightsDescription {
  Architecture model;
  Settings data;            ///< `mean` and `std`, if they are stated.
  bool is_stated = false;   ///< If not, the keys of `model` that no shape tells are the usual ones of their library.
  std::string name;         ///< What config.json calls the architecture.
  bool is_lacking = false;  ///< That architecture is not one of ours, although its tensors may look like it.
};

/// Throws `InputError` if a file that describes them is damaged.
WeightsDescription describe_weights(const WeightFiles& files);

/// The keys of `model` that weights may decide.
std::span<const std::string_view> keys_that_weights_decide();

/// What an export must note for `describe_weights`, from a run's resolved `model` section and its input's shape.
Metadata describe_for_export(const config::Node& model, const Shape& input);

}  // namespace tessera
