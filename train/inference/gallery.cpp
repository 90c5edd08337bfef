#include <tessera/core/allocator.h>
#include <tessera/ops/norm/normalize.h>
#include <tessera/ops/search/search.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/train/inference/gallery.h>

namespace tessera {
namespace {

EmbeddedFiles embed_gallery(const SavedRun& run, const std::filesystem::path& path, const EmbedOptions& options,
                            const ListOptions& list) {
  require<InputError>(run.layout().dtype == DType::uint8,
                      "the run takes no images, so its gallery must be a .npy from `tessera embed`");
  const std::vector<ImageFile> files = image_files_of(path, list, ListLabels::read);
  EmbeddedFiles images{empty({std::ssize(files), run.features()})};
  const auto keep = [&](const Tensor& rows, const std::vector<ImageFile>& read) {
    const int64_t first = std::ssize(images.files);
    slice(images.rows, 0, first, first + rows.size(0)).copy_from(rows);
    images.files.insert(images.files.end(), read.begin(), read.end());
  };
  embed_files(run, files, options, keep, "Embedding the gallery");
  images.rows = slice(images.rows, 0, 0, std::ssize(images.files));
  return images;
}

/// A piece at a time, since there may be no room for a second copy.
void normalize_in_place(const Tensor& rows) {
  constexpr int64_t piece = 16384;
  for (int64_t first = 0; first < rows.size(0); first += piece) {
    const Tensor some = slice(rows, 0, first, first + piece);
    some.copy_from(normalize(some));
  }
}

}  // namespace

EmbeddedFiles read_embeddings_of(const SavedRun& run, const std::filesystem::path& npy, const EmbedOptions& options) {
  EmbeddedFiles saved = read_embeddings(npy, run.features());
  require_comparable(npy, saved.provenance, provenance_of(run, options.flip));
  return saved;
}

Gallery::Gallery(const SavedRun& run, const std::filesystem::path& path, const EmbedOptions& options,
                 const ListOptions& list)
    : Gallery(
          path.extension() == ".npy" ? read_embeddings_of(run, path, options) : embed_gallery(run, path, options, list),
          run.compute().device) {}

Gallery::Gallery(EmbeddedFiles images, Device device) : images_(std::move(images)), device_(device) {
  name_classes_by_folder(images_.files);
  normalize_in_place(images_.rows);
  if (device.is_cuda() && images_.rows.nbytes() < available_memory(device) / 2) images_.rows = images_.rows.to(device);
}

TopK Gallery::search(const Tensor& embeddings, int64_t k) const {
  const Tensor queries = normalize(embeddings.detach().to(device_).to(DType::float32));
  return tessera::search(queries, images_.rows, k, {Similarity::inner_product});
}

}  // namespace tessera
