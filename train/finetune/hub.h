// Finding weights as a model hub gives them, and reading the JSON beside them. Nothing here opens a connection.
#pragma once

#include <filesystem>

#include <tessera/train/config/node.h>

namespace tessera {

/// Whether `named` is no file or folder, and has the form of "facebook/dinov2-small".
bool is_hub_name(const std::filesystem::path& named);

/// The safetensors file, or the index of sharded ones, that `named` stands for. It is such a file, a folder that holds
/// one, or a name such as "facebook/dinov2-small" in the local Hugging Face cache. Throws `InputError` if a folder or
/// a name gives none.
std::filesystem::path locate_weights(const std::filesystem::path& named);

/// A JSON object of up to 64 MiB, to a depth of four. Any fault is an `InputError` that names the file.
config::Node read_json(const std::filesystem::path& path);

}  // namespace tessera
