#pragma once

#include <tessera/train/data/sets/folder.h>
#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/inference/saved_run.h>

namespace tessera {

/// Is given a batch of embeddings, and what each is of.
using EmbeddingSink = std::function<void(const Tensor& rows, const std::vector<ImageFile>& files)>;

/// Embeds `files` in order, a batch at a time, while threads read ahead, and logs the progress of this `job`. With
/// `data.on_error: skip` it leaves out those that it cannot read.
///
/// For a run that was trained on features, the files are `.npy` matrices, whose rows are named as in "shoes.npy:17".
void embed_files(const SavedRun& run, const std::vector<ImageFile>& files, const EmbedOptions& options,
                 const EmbeddingSink& take, const std::string& job = "Embedding");

/// What a path on a command line stands for: the images of a folder; those of a list, which may also have just a path
/// on each line; or else the one file. `reading` says how to read a list, whatever its own `path` is.
std::vector<ImageFile> image_files_of(const std::filesystem::path& path, ListOptions reading, ListLabels labels);

}  // namespace tessera
