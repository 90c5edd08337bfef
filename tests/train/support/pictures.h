#pragma once

#include <tessera/train/inference/saved_run.h>

#include "train/support/small_run.h"

namespace tessera::test {

/// Four noisy copies of a picture for each class, beside a run, and named as LFW's are.
struct Pictures {
  Pictures(const SmallRun& run, const std::string& name, const std::vector<std::string>& classes)
      : folder(run.scratch().path() / name) {
    RandomStream noise({.seed = name.size()});
    for (const std::string& label : classes) {
      for (int number = 1; number <= 4; ++number) {
        RandomStream picture({.seed = static_cast<uint64_t>(label.front())});
        std::string pixels(64, 0);
        for (char& pixel : pixels) pixel = static_cast<char>(picture.between(0, 127) + noise.between(0, 127));
        run.scratch().write(folder / names.emplace_back(text("{0}/{0}_{1:04}.jpg", label, number)),
                            "P5 8 8 255\n" + pixels);
      }
    }
  }

  std::string file(int64_t image) const { return folder / names[image]; }
  std::string class_of(int64_t image) const { return names[image].substr(0, names[image].find('/')); }
  /// As a config names it.
  std::string set() const { return text("{{type: folder, path: {}}}", folder); }

  Tensor embed(const SavedRun& run, const EmbedOptions& options = {}) const {
    std::vector<Image> images;
    images.reserve(names.size());
    for (const std::string& name : names) images.push_back(run.read_image(folder / name));
    return run.embed(images, options);
  }

  std::filesystem::path folder;
  std::vector<std::string> names;
};

}  // namespace tessera::test
