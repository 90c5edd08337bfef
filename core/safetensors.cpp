// The format: the header's length as 8 little-endian bytes, a JSON header, then each tensor's row-major bytes.
#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cmath>
#include <cstring>
#include <fstream>

#include <nlohmann/json.hpp>

#include <tessera/core/allocator.h>
#include <tessera/core/copy.h>
#include <tessera/core/float16.h>
#include <tessera/core/safetensors.h>

namespace tessera {
namespace {

static_assert(std::endian::native == std::endian::little);

using Json = nlohmann::json;

constexpr int64_t piece_bytes = 64 << 20;
constexpr uint64_t header_limit = 100'000'000;  // the format's own
constexpr std::array<std::string_view, 7> type_names{"F32", "F64", "BF16", "I32", "I64", "U8", "BOOL"};

/// Calls `visit` on views of consecutive rows of `tensor`, of bounded size unless one row is larger.
void in_pieces(const Tensor& tensor, const std::function<void(const Tensor&)>& visit) {
  if (tensor.nbytes() <= piece_bytes) return visit(tensor.detach());
  const int64_t rows = std::max<int64_t>(piece_bytes / (tensor.nbytes() / tensor.size(0)), 1);
  for (int64_t row = 0; row < tensor.size(0); row += rows) {
    Shape shape = tensor.shape();
    shape[0] = std::min(rows, shape[0] - row);
    visit(tensor.as_strided(shape, tensor.strides(), row * tensor.strides()[0]));
  }
}

/// No tensor has this type, so it is read as float32, which holds each of its values.
constexpr std::string_view float16_name = "F16";

std::ifstream open_for_reading(const std::filesystem::path& path) {
  std::ifstream file(path, std::ios::binary);
  require<InputError>(file.is_open(), "{}: cannot open it: {}", path, std::strerror(errno));
  require<InputError>(std::filesystem::is_regular_file(path), "{}: not a file", path);
  return file;
}

/// Why a file that begins with these 8 bytes has no header.
std::string_view explain_start(std::string_view start) {
  if (start.starts_with("PK\3\4")) return "it is a zip archive, as torch.save and numpy.savez write";
  if (start.starts_with("\x80\x02\x8A\x0A")) return "it is a pickle, as torch.save wrote before PyTorch 1.6";
  if (start.starts_with("\x89HDF")) return "it is an HDF5 file";
  if (start.starts_with("GGUF")) return "it is a GGUF file";
  if (start.starts_with("\x93NUMPY")) return "it is a NumPy array";
  if (start == "version ") return "it is a Git LFS pointer";
  return "it does not start with the length of a header that it holds";
}

int64_t parse_count(const Json& value) {
  require(value.is_number_unsigned() && value.get<uint64_t>() <= INT64_MAX, "a size or offset is not a count");
  return value.get<int64_t>();
}

SafetensorsFile::Entry parse_entry(const std::string& name, const Json& json, int64_t data_start, int64_t file_size) {
  SafetensorsFile::Entry entry{.type = json.at("dtype")};
  require(json.at("shape").is_array() && json.at("shape").size() <= max_rank, "'{}' needs a shape of at most {} sizes",
          name, max_rank);
  for (const Json& size : json.at("shape")) entry.shape.push_back(parse_count(size));
  element_count(entry.shape);
  const int64_t begin = parse_count(json.at("data_offsets").at(0));
  const int64_t end = parse_count(json.at("data_offsets").at(1));
  require(begin <= end && end <= file_size - data_start, "'{}' lies outside the file, which may be truncated", name);
  entry.offset = data_start + begin;
  entry.bytes = end - begin;
  return entry;
}

}  // namespace

void write_safetensors(const std::function<void(std::span<const char>)>& write, const TensorMap& tensors,
                       const Metadata& metadata) {
  // Widest elements first, which leaves every tensor aligned for a reader that maps the file.
  std::vector<std::pair<std::string, Tensor>> ordered(tensors.begin(), tensors.end());
  std::stable_sort(ordered.begin(), ordered.end(),
                   [](const auto& a, const auto& b) { return size_of(a.second.dtype()) > size_of(b.second.dtype()); });

  Json header = Json::object();
  if (!metadata.empty()) header["__metadata__"] = metadata;
  int64_t offset = 0;
  for (const auto& [name, tensor] : ordered) {
    require(name != "__metadata__", "safetensors: the name '{}' is reserved", name);
    header[name] = {{"dtype", type_names.at(static_cast<size_t>(tensor.dtype()))},
                    {"shape", tensor.shape()},
                    {"data_offsets", {offset, offset + tensor.nbytes()}}};
    offset += tensor.nbytes();
  }
  std::string json = header.dump(-1, ' ', false, Json::error_handler_t::replace);
  json.resize((json.size() + 7) / 8 * 8, ' ');
  write(std::bit_cast<std::array<char, 8>>(uint64_t{json.size()}));
  write(json);

  for (const auto& [name, tensor] : ordered) {
    in_pieces(tensor, [&](const Tensor& piece) {
      const Tensor host = piece.contiguous().to(Device::cpu());
      write({static_cast<const char*>(host.raw()), static_cast<size_t>(host.nbytes())});
    });
  }
}

void save_safetensors(const std::filesystem::path& path, const TensorMap& tensors, const Metadata& metadata) {
  std::ofstream file(path, std::ios::binary);
  const auto check = [&] { require(file.good(), "{}: cannot write it: {}", path, std::strerror(errno)); };
  check();
  write_safetensors(
      [&](std::span<const char> bytes) {
        file.write(bytes.data(), std::ssize(bytes));
        check();
      },
      tensors, metadata);
  file.close();
  check();
}

SafetensorsFile::SafetensorsFile(std::filesystem::path path) : path_(std::move(path)) {
  std::ifstream file = open_for_reading(path_);
  const auto file_size = static_cast<int64_t>(std::filesystem::file_size(path_));
  try {
    std::array<char, 8> prefix{};
    require(file.read(prefix.data(), prefix.size()).good(), "it has only {} bytes", file_size);
    const auto length = std::bit_cast<uint64_t>(prefix);
    require(length <= header_limit && length + 8 <= static_cast<uint64_t>(file_size), "{}",
            explain_start({prefix.data(), prefix.size()}));
    std::string json(length, ' ');
    file.read(json.data(), std::ssize(json));
    const Json header = Json::parse(json, [](int depth, Json::parse_event_t, Json&) {
      require(depth <= 8, "its header is nested too deeply");
      return true;
    });
    require(header.is_object(), "its header is not a JSON object");
    for (const auto& [name, value] : header.items()) {
      if (name != "__metadata__") {
        entries_[name] = parse_entry(name, value, std::ssize(json) + 8, file_size);
      } else if (!value.is_null()) {
        metadata_ = value.get<Metadata>();
      }
    }
  } catch (const Json::parse_error& error) {
    fail<InputError>("{}: not a safetensors file: its header is not JSON at byte {}", path_, error.byte);
  } catch (const std::exception& error) {
    fail<InputError>("{}: not a safetensors file: {}", path_, error.what());
  }
}

const SafetensorsFile::Entry& SafetensorsFile::entry(const std::string& name) const {
  const auto found = entries_.find(name);
  require<InputError>(found != entries_.end(), "{}: there is no tensor '{}'", path_, name);
  return found->second;
}

DType SafetensorsFile::dtype(const std::string& name) const {
  const Entry& stored = entry(name);
  const bool float16 = stored.type == float16_name;
  const auto* const found = std::find(type_names.begin(), type_names.end(), float16 ? "F32" : stored.type);
  require<InputError>(found != type_names.end(), "{}: '{}' has the type {}, which Tessera does not read", path_, name,
                      stored.type);
  const auto type = static_cast<DType>(found - type_names.begin());
  require<InputError>(stored.bytes == element_count(stored.shape) * (float16 ? 2 : size_of(type)),
                      "{}: '{}' has {} bytes, which is not the size of {}{}", path_, name, stored.bytes,
                      float16 ? "float16" : to_string(type), stored.shape);
  return type;
}

Tensor SafetensorsFile::read(const std::string& name) const {
  const DType type = dtype(name);
  const int64_t bytes = element_count(entry(name).shape) * size_of(type);
  if (bytes > piece_bytes) {
    const int64_t available = available_memory(Device::cpu());
    require<InputError>(bytes <= available, "{}: '{}' needs {} of memory, but {} is available", path_, name,
                        format_bytes(bytes), format_bytes(available));
  }
  const Tensor tensor = empty(entry(name).shape, {.dtype = type});
  read_into(name, tensor);
  return tensor;
}

void SafetensorsFile::read_into(const std::string& name, const Tensor& target) const {
  require<InputError>(entry(name).shape == target.shape(), "{}: '{}' has the shape {}, but {} is needed", path_, name,
                      entry(name).shape, target.shape());
  read_rows_into(name, 0, target);
}

void SafetensorsFile::read_rows_into(const std::string& name, int64_t first_row, const Tensor& target) const {
  const Entry& stored = entry(name);
  const DType type = dtype(name);
  Shape window = stored.shape;
  if (!window.empty() && target.rank() > 0) window[0] = std::min(target.size(0), window[0] - first_row);
  require<InputError>(first_row >= 0 && window == target.shape(),
                      "{}: '{}' has the shape {}, but {} is needed from row {} on", path_, name, stored.shape,
                      target.shape(), first_row);
  if (target.numel() == 0) return;

  std::ifstream file = open_for_reading(path_);
  file.seekg(stored.offset + (window.empty() ? 0 : first_row * (stored.bytes / stored.shape[0])));
  in_pieces(target, [&](const Tensor& piece) {
    // Any byte is a valid uint8, but not a valid bool.
    const Tensor host = empty(piece.shape(), {.dtype = type == DType::boolean ? DType::uint8 : type});
    const auto read_bytes = [&](void* to, int64_t bytes) {
      require<InputError>(file.read(static_cast<char*>(to), bytes).good(), "{}: cannot read '{}'", path_, name);
    };
    if (stored.type == float16_name) {
      std::vector<uint16_t> halves(host.numel());
      read_bytes(halves.data(), 2 * host.numel());
      std::transform(halves.begin(), halves.end(), host.data<float>(), from_float16);
    } else {
      read_bytes(host.raw(), host.nbytes());
    }
    store({piece}, host);
  });
}

TensorMap load_safetensors(const std::filesystem::path& path) {
  const SafetensorsFile file(path);
  TensorMap tensors;
  for (const auto& [name, entry] : file.entries()) tensors[name] = file.read(name);
  return tensors;
}

}  // namespace tessera
