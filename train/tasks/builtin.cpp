#include <tessera/train/data/sets/features.h>
#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/data/sets/pairs/pair_set.h>
#include <tessera/train/data/sets/recordio/recordio.h>
#include <tessera/train/data/sets/tar/tar.h>
#include <tessera/train/recipe/registry.h>
#include <tessera/train/tasks/classify.h>
#include <tessera/train/tasks/gaze/gaze.h>
#include <tessera/train/tasks/sequence/sequence.h>

namespace tessera {

Registry builtin_registry() {
  Registry registry{.models = builtin_models()};
  registry.tasks.add<ClassifyOptions>("classify", "Trains `model` and `head` to tell the training set's classes apart.",
                                      make_classify_task);
  registry.tasks.add<GazeOptions>("gaze",
                                  "Learns which few patches of an image to classify it from. It has its own network, "
                                  "and reads neither `model` nor `head`.",
                                  make_gaze_task);
  registry.datasets.add<FolderOptions>("folder", "Image files in one folder per class, at any depth.", open_folder);
  registry.datasets.add<ListOptions>("list", "A text with an image's path and its label in each row.", open_list);
  registry.datasets.add<RecordIoOptions>("recordio", "MXNet's RecordIO, from InsightFace or im2rec.", open_recordio);
  registry.datasets.add<TarOptions>("tar", "WebDataset's shards: tar files of `KEY.jpg` and `KEY.cls`.", open_tar);
  registry.datasets.add<FeaturesOptions>("features", "Vectors in a `.npy` file, for the model `mlp`.", open_features);
  registry.datasets.add<IdxOptions>("idx", "Images and labels in the format of MNIST.", open_idx);
  registry.datasets.add<SyntheticOptions>("synthetic", "Noisy copies of one random picture per class.", open_synthetic);
  add_sequence_types(registry);
  registry.datasets.add<PairsOptions>("pairs", "Pairs of images for verification. It cannot be trained on.",
                                      open_pairs);
  return registry;
}

}  // namespace tessera
