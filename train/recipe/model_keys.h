// What the built-in types of model share in reading their keys.
#pragma once

#include <tessera/train/config/section.h>
#include <tessera/train/finetune/names.h>
#include <tessera/train/recipe/model.h>

namespace tessera::model_keys {

inline constexpr double widest = 1 << 16;

void describe_sync_bn(config::Section& section, bool& sync_bn);
void describe_names(config::Section& section, Naming& names);

/// The shape of the images for a model that has batch norm.
const Shape& checked_images(std::string_view type, const ModelContext& context, bool sync_bn);

Model finished(std::shared_ptr<nn::Layer> network, int64_t features, const ModelContext& context, bool sync_bn);

/// Adds "vit" and "face_vit".
void add_transformers(config::Catalog<ModelMaker>& models);

}  // namespace tessera::model_keys
