#include <algorithm>
#include <bit>
#include <cmath>

#include <tessera/core/escape.h>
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

}  // namespace

fs::path names_path_of(fs::path npy) { return npy.replace_extension(".txt"); }

EmbeddingWriter::EmbeddingWriter(const fs::path& npy, int64_t width) : width_(width) {
  try {
    require(npy.extension() == ".npy", "the output is '{}', but must end in .npy", npy);
    for (const fs::path& path : {npy, names_path_of(npy)}) require(!fs::is_directory(path), "'{}' is a folder", path);
    require(fs::exists(npy) || !fs::exists(names_path_of(npy)),
            "the names would overwrite '{}', which belongs to no embeddings. Choose another output.",
            names_path_of(npy));
    if (npy.has_parent_path()) fs::create_directories(npy.parent_path());
    npy_.emplace(npy);
    names_.emplace(names_path_of(npy));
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
  npy_->write({reinterpret_cast<const char*>(values.data()), values.size() * sizeof(float)});
  std::string lines;
  for (const ImageFile& file : files) lines += escape_controls(file.path) + '\n';
  names_->write(lines);
  rows_ += rows.size(0);
}

void EmbeddingWriter::finish() {
  npy_->rewind();
  npy_->write(npy_header(rows_, width_));
  npy_->sync();
  names_->sync();
  npy_->put_in_place();
  names_->put_in_place();
}

EmbeddedFiles read_embeddings(const fs::path& npy, int64_t width) {
  const NpyFile file(npy);
  const Shape& shape = file.shape();
  require<InputError>(file.kind() == NpyFile::Kind::floating && shape.size() == 2 && shape[0] > 0 && shape[1] == width,
                      "{}: it holds {}, but this run's embeddings are rows of {}. Make it with `tessera embed`.", npy,
                      file.summary(), width);
  EmbeddedFiles result{empty(shape)};
  const std::span values(result.rows.data<float>(), file.size());
  file.read(0, values);
  require<InputError>(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }),
                      "{}: it holds values that are not finite", npy);
  const TextFile names(names_path_of(npy));
  for (LineReader lines(names); lines.next_filled();) result.files.push_back({std::string(lines.line())});
  require<InputError>(std::ssize(result.files) == shape[0], "{}: it names {} images, but '{}' has {} rows",
                      names.source(), result.files.size(), npy, shape[0]);
  return result;
}

}  // namespace tessera
