#pragma once

#include <tessera/train/config/values.h>

namespace tessera::tar {

/// The shards that `pattern` names: a file, the `.tar` files in a folder, or a path with `{0000..0099}`, `{a,b}`, `*`,
/// `?` and `[a-z]`. Braces keep their order. Other matches are sorted by name, with "2" before "10". Throws
/// `InputError` if there is none, or one comes twice.
std::vector<std::filesystem::path> find_shards(const config::Path& pattern);

}  // namespace tessera::tar
