#include <algorithm>
#include <bit>
#include <cmath>

#include <tessera/core/escape.h>
#include <tessera/core/log.h>
#include <tessera/train/checkpoint/manifest.h>
#include <tessera/train/files/npy.h>
#include <tessera/train/files/text_file.h>
#include <tessera/train/inference/embedding_files.h>

namespace tessera {
namespace {

namespace fs = std::filesystem;

/// Version 1.0 of NumPy's format. Its length is the same for any shape, so the count of rows can be filled in last.
std::string npy_header(int64_t rows, int64_t width) {
  static_assert(std::endian::native == std::endian::little);
  constexpr char length = 118;  // with the 10 bytes before it, a multiple of 64
  const std::string fields = text("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}", rows, width);
  return std::string(npy_magic) + std::string{1, 0, length, 0} + text("{:{}}\n", fields, length - 1);
}

std::string_view bytes_of(std::span<const float> values) {
  return {reinterpret_cast<const char*>(values.data()), values.size_bytes()};
}

/// A column stays empty, and costs no memory, until some row has a value.
void note_value(std::vector<std::string>& column, int64_t row, const std::string& value) {
  if (value.empty() && column.empty()) return;
  column.resize(row);
  column.push_back(value);
}

void apply_record(const fs::path& npy, EmbeddedFiles& saved) {
  const std::optional<EmbeddingRecord> record = read_record_of(npy);
  if (!record) return;
  if (record->crc32 != extend_crc32(0, bytes_of(std::span(saved.rows.data<float>(), saved.rows.numel())))) {
    return log_warning("{} has changed since '{}' was written, so that record is not used", npy, record_path_of(npy));
  }
  uint32_t names_crc32 = 0;
  for (const ImageFile& file : saved.files) names_crc32 = extend_crc32(names_crc32, file.path + '\n');
  if (names_crc32 != record->names_crc32) {
    log_warning("{} has changed since it was written. Its lines must still be in the order of the rows.",
                names_path_of(npy));
  }
  const auto fill = [&](const std::vector<std::string>& column, std::string ImageFile::* field) {
    require<InputError>(column.empty() || column.size() == saved.files.size(), "{}: it is of {} rows, but '{}' has {}",
                        record_path_of(npy), column.size(), npy, saved.files.size());
    for (size_t row = 0; row < column.size(); ++row) saved.files[row].*field = column[row];
  };
  fill(record->labels, &ImageFile::class_name);
  fill(record->cameras, &ImageFile::camera);
  saved.provenance = record->provenance;
  saved.folder = record->folder;
}

std::string_view folder_of(const ImageFile& file) {
  const size_t slash = file.path.rfind('/');
  return std::string_view(file.path).substr(0, slash == std::string::npos ? 0 : slash);
}

}  // namespace

fs::path names_path_of(fs::path npy) { return npy.replace_extension(".txt"); }

EmbeddingWriter::EmbeddingWriter(const fs::path& npy, int64_t width, std::optional<Provenance> provenance)
    : record_path_(record_path_of(npy)), width_(width) {
  try {
    require(npy.extension() == ".npy", "the output is '{}', but must end in .npy", npy);
    for (const fs::path& path : {npy, names_path_of(npy), record_path_})
      require(!fs::is_directory(path), "'{}' is a folder", path);
    require(fs::exists(npy) || !fs::exists(names_path_of(npy)),
            "the names would overwrite '{}', which belongs to no embeddings. Choose another output.",
            names_path_of(npy));
    if (npy.has_parent_path()) fs::create_directories(npy.parent_path());
    npy_.emplace(npy);
    names_.emplace(names_path_of(npy));
    if (provenance) {
      record_file_.emplace(record_path_);
      record_ = {.provenance = *std::move(provenance), .folder = fs::current_path()};
    }
  } catch (const fs::filesystem_error& fault) {
    fail<InputError>("cannot write '{}': {}", npy, fault.code().message());
  } catch (const Error& fault) {
    throw InputError(fault.what());
  }
  npy_->write(npy_header(0, width_));
}

void EmbeddingWriter::append(const Tensor& rows, const std::vector<ImageFile>& files) {
  require(rows.shape() == Shape{std::ssize(files), width_}, "EmbeddingWriter: got {} for {} files and a width of {}",
          rows, files.size(), width_);
  const std::vector<float> values = rows.to_vector<float>();
  npy_->write(bytes_of(values));
  record_.crc32 = extend_crc32(record_.crc32, bytes_of(values));
  std::string lines;
  for (const ImageFile& file : files) {
    lines += escape_controls(file.path) + '\n';
    note_value(record_.labels, rows_, file.class_name);
    note_value(record_.cameras, rows_++, file.camera);
  }
  names_->write(lines);
  record_.names_crc32 = extend_crc32(record_.names_crc32, lines);
}

void EmbeddingWriter::finish() {
  npy_->rewind();
  npy_->write(npy_header(rows_, width_));
  npy_->sync();
  names_->sync();
  if (record_file_) {
    record_file_->write(to_json(record_));
    record_file_->sync();
  }
  npy_->put_in_place();
  names_->put_in_place();
  if (record_file_) return record_file_->put_in_place();
  std::error_code absent;
  fs::remove(record_path_, absent);
}

EmbeddedFiles read_embeddings(const fs::path& npy, std::optional<int64_t> width) {
  const NpyFile file(npy);
  const Shape& shape = file.shape();
  const bool is_matrix = file.kind() == NpyFile::Kind::floating && shape.size() == 2 && file.size() > 0;
  require<InputError>(is_matrix && shape[1] == width.value_or(shape[1]),
                      "{}: it holds {}, but {}. Make it with `tessera embed`.", npy, file.summary(),
                      width ? text("this run's embeddings are rows of {}", *width) : "embeddings are rows of floats");
  EmbeddedFiles result{empty(shape)};
  const std::span values(result.rows.data<float>(), file.size());
  file.read(0, values);
  if (!std::ranges::all_of(values, [](float value) { return std::abs(value) <= 1e15F; })) {  // which a NaN fails too
    require<InputError>(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }),
                        "{}: it holds values that are not finite", npy);
    fail<InputError>("{}: it holds values beyond 1e15, whose products would overflow", npy);
  }
  const TextFile names(names_path_of(npy));
  for (LineReader lines(names); lines.next_filled();) result.files.push_back({std::string(lines.line())});
  require<InputError>(std::ssize(result.files) == shape[0], "{}: it names {} images, but '{}' has {} rows",
                      names.source(), result.files.size(), npy, shape[0]);
  apply_record(npy, result);
  return result;
}

void name_classes_by_folder(std::vector<ImageFile>& files) {
  if (files.empty() || !std::ranges::all_of(files, &std::string::empty, &ImageFile::class_name)) return;
  std::string_view shared = folder_of(files.front());
  for (const ImageFile& file : files) shared = {shared.begin(), std::ranges::mismatch(shared, folder_of(file)).in1};
  const size_t start = shared.rfind('/') + 1;  // 0 if there is no slash
  for (ImageFile& file : files) file.class_name = folder_of(file).substr(start);
}

}  // namespace tessera
