#include <algorithm>

#include <tessera/ops/shape/shape.h>
#include <tessera/train/inference/embed_files.h>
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

std::string_view folder_of(const ImageFile& file) {
  const size_t slash = file.path.rfind('/');
  return std::string_view(file.path).substr(0, slash == std::string::npos ? 0 : slash);
}

void name_classes_by_folder(std::vector<ImageFile>& files) {
  std::string_view shared = folder_of(files.front());
  for (const ImageFile& file : files) shared = {shared.begin(), std::ranges::mismatch(shared, folder_of(file)).in1};
  const size_t start = shared.rfind('/') + 1;  // 0 if there is no slash
  for (ImageFile& file : files) file.class_name = folder_of(file).substr(start);
}

}  // namespace

Gallery::Gallery(const SavedRun& run, const std::filesystem::path& path, const EmbedOptions& options,
                 const ListOptions& list)
    : images_(path.extension() == ".npy" ? read_embeddings(path, run.features())
                                         : embed_gallery(run, path, options, list)) {
  images_.rows = images_.rows.to(run.compute().device);
  if (std::ranges::all_of(images_.files, &std::string::empty, &ImageFile::class_name)) {
    name_classes_by_folder(images_.files);
  }
}

TopK Gallery::search(const Tensor& embeddings, int64_t k) const {
  // The nearest images are the best classes of a head that has them as its centres.
  return shard_topk(embeddings.to(DType::float32), k, {images_.rows}, {.kind = HeadKind::arcface, .scale = 1});
}

}  // namespace tessera
