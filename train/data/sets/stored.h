// What `data.on_error` and `data.preload` do for the sets that lie in files.
#pragma once

#include <tessera/train/data/sets/image_dataset.h>

namespace tessera {

/// `dataset` itself, unless `data.on_error` is `skip`. Then a sample whose reading throws `InputError` is blank and has
/// no label, so that no loss or metric counts it and no other sample moves. One too many is an error again.
DatasetPointer with_error_policy(DatasetPointer dataset, const DataOptions& data);

/// Makes `input` that of a sample that is skipped.
void make_blank(const SampleLayout& layout, std::span<uint8_t> input);

/// `with_error_policy`, for images that are also kept in memory if `data.preload` says so.
DatasetPointer as_configured(const std::shared_ptr<ImageDataset>& images, const DatasetContext& context);

/// Throws `InputError` unless the host has `bytes` to spare for the set at `key`.
void require_room_to_preload(const std::string& key, int64_t bytes);

}  // namespace tessera
