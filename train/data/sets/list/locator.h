#pragma once

#include <filesystem>
#include <optional>
#include <string>

namespace tessera::list {

/// Finds the files that a list names, though it may have been written on another system.
class Locator {
 public:
  /// Without a `root`, paths start beside the list. `key` is the set's place in the config.
  Locator(const std::filesystem::path& list, const std::filesystem::path& root, std::string key);

  /// Makes `path` one of this system: with forward slashes, and without the folders that `root` stands in for.
  void localize(std::string& path) const;
  /// If `root` was given and `path` is absolute on another machine, notes which leading folders to drop from now on.
  void learn_from(std::string path);

  /// From now on a path that names no file is an id: "abcd" stands for abcd.jpg or a/b/c/abcd.jpg, or
  /// for the same in another format.
  void look_for_ids() { has_ids_ = true; }

  /// Where a localized path points.
  std::filesystem::path resolve(const std::string& path) const { return root_ / path; }
  /// Whether `find` finds it. If it is an id, `guess` then takes other ids to be stored as this one is.
  bool learn_storage_from(const std::string& path);
  /// What `find` is likely to give, without a look at the disk.
  std::filesystem::path guess(const std::string& path) const;
  /// The file, if it exists with the accents of each name spelled in either way.
  std::optional<std::filesystem::path> find(const std::string& path) const;
  /// Why there is none, and what to do.
  std::string explain_absence(const std::string& path) const;

 private:
  std::optional<std::filesystem::path> find_file(const std::string& path) const;

  std::filesystem::path root_;
  bool root_given_;
  std::string key_;
  std::string foreign_start_;
  bool has_ids_ = false;
  bool ids_are_nested_ = false;
  std::string id_extension_;
};

}  // namespace tessera::list
