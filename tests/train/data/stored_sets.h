// One small set of images, as a folder and as the files in tests/golden/files hold it.
#pragma once

#include <cstdlib>

#include <tessera/core/cache_folder.h>
#include <tessera/core/log.h>

#include "samples.h"
#include "support/log_scope.h"

namespace tessera::test {

/// An empty folder, and a record of what is logged.
class LoggedTest : public ::testing::Test {
 protected:
  const TemporaryFolder folder;
  std::string logged;

 private:
  LogScope scope_{logged, "\n"};
};

/// In that folder, `images` has 12 classes with 2 images each.
class StoredSet : public LoggedTest {
 protected:
  static constexpr int samples = 24;

  StoredSet() {
    for (int index = 0; index < samples; ++index) folder.write(path_of(index), picture(index));
    ::setenv("TESSERA_CACHE_DIR", cache.c_str(), 1);
  }
  ~StoredSet() override { ::setenv("TESSERA_CACHE_DIR", usual_cache_.c_str(), 1); }

  static std::string class_of(int index) { return text("c{:02}", index / 2); }
  static std::string path_of(int index) { return text("images/{}/{}.pgm", class_of(index), index % 2); }
  static std::filesystem::path golden(const std::string& name) { return source_path("tests/golden/files") / name; }

  /// As in make_files.py.
  static std::string picture(int index) {
    std::string pixels;
    for (int place = 0; place < 64; ++place) pixels += static_cast<char>(37 * index + (index % 5 + 1) * place);
    for (int split = 0; split < index % 3; ++split) pixels.replace(1 + 8 * split, 4, "\x0A\x23\xD7\xCE");
    return "P5 8 8 255\n" + pixels;
  }

  /// Whether `set` has exactly these images, in order, with the labels 0, 0, 1, 1 and so on.
  static ::testing::AssertionResult holds_the_pictures(const Dataset& set) {
    if (set.size() != samples || set.classes() != samples / 2) {
      return ::testing::AssertionFailure() << set.size() << " samples in " << set.classes() << " classes";
    }
    for (int index = 0; index < samples; ++index) {
      const Sample read = sample(set, index);
      if (read.input == decode(picture(index)).pixels && read.label == index / 2) continue;
      return ::testing::AssertionFailure() << "sample " << index << " differs, and has the label " << read.label;
    }
    return ::testing::AssertionSuccess();
  }

  DatasetContext context = grey_context(8, 8);
  const std::filesystem::path cache = folder.path() / "cache";

 private:
  std::filesystem::path usual_cache_ = cache_folder();
};

}  // namespace tessera::test
