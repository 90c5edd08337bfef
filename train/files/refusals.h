// Why a file cannot be used, as far as its start tells.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace tessera {

/// What a file that begins so is, such as "a Parquet table". Empty if the form is not a well-known one.
std::string_view known_form(std::string_view start);

/// "it is not `wanted`", or for a well-known form "it is a Parquet table, not `wanted`".
std::string other_form(std::string_view start, std::string_view wanted);

/// Throws `InputError` unless this process can still hold `count` things of `bytes_each`, which the message calls
/// `what`. The caller adds the file's name.
void require_memory_for(int64_t count, int64_t bytes_each, std::string_view what);

}  // namespace tessera
