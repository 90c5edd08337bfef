#pragma once

#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/inference/embed_files.h>
#include <tessera/train/inference/embedding_files.h>

namespace tessera {

/// `read_embeddings`, which also throws `InputError` if its record says that `run` would have made other embeddings.
EmbeddedFiles read_embeddings_of(const SavedRun& run, const std::filesystem::path& npy,
                                 const EmbedOptions& options = {});

/// Images to search among, which need not be of the classes that a run was trained on.
class Gallery {
 public:
  /// `path` is a folder or a list of images, which `run` embeds, or a `.npy` that `tessera embed` made with it. Where
  /// that gives no classes, an image's class is its folder, without the start that all share. `list` says how to
  /// read a list.
  Gallery(const SavedRun& run, const std::filesystem::path& path, const EmbedOptions& options = {},
          const ListOptions& list = {});
  /// Takes over the rows, which are on the CPU. If they would fill half of what a GPU has free, they stay there, and
  /// each search streams them through it.
  Gallery(EmbeddedFiles images, Device device);

  /// The `k` nearest images to each of the run's `embeddings`, or all if there are fewer: cosines, and numbers.
  TopK search(const Tensor& embeddings, int64_t k) const;

  const ImageFile& operator[](int64_t image) const { return images_.files.at(image); }

 private:
  EmbeddedFiles images_;
  Device device_;
};

}  // namespace tessera
