#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

namespace tessera {

/// An open file or folder, with what streams lack: flushing to the disk, locks, and errors that say why.
class File {
 public:
  enum class Mode { read, replace, append, overwrite };  ///< The last keeps the bytes that it does not write over.

  File(std::filesystem::path path, Mode mode);
  ~File();
  File(const File&) = delete;
  File& operator=(const File&) = delete;

  /// Fills `buffer` as far as the file goes, and returns how many bytes that took.
  size_t read(std::span<char> buffer) const;
  void write(std::string_view bytes) const;
  /// Goes back to the start, to write over it.
  void rewind() const;
  /// Returns once the contents, or a folder's names, would survive a power cut.
  void sync() const;
  /// Takes a lock that lasts until the file is closed or the process dies; false if another holds it.
  bool try_lock() const;

 protected:
  /// Locks the file that has the name by the time that the lock is had, and empties it. False if another holds it.
  bool claim(bool waits);

 private:
  void open(Mode mode);
  [[noreturn]] void fail_to(std::string_view action) const;

  std::filesystem::path path_;
  int descriptor_ = -1;
};

std::string read_whole_file(const std::filesystem::path& path);

/// The next contents of a file, written aside. The draft goes with this object, unless it has taken the file's place.
class DraftFile : public File {
 public:
  /// A file has one draft at a time. While there is another, this throws `InputError`, or waits for it to end.
  enum class IfBusy { refuse, wait };

  explicit DraftFile(const std::filesystem::path& target, IfBusy if_busy = IfBusy::refuse);
  ~DraftFile();

  /// Call `sync` first, or a power cut may leave neither the old contents nor the new.
  void put_in_place();

 private:
  std::filesystem::path target_;
  bool placed_ = false;
};

/// Gives `path` the contents `bytes` at one stroke: a crash leaves the old file or the new one. Writers take turns.
void replace_file(const std::filesystem::path& path, std::string_view bytes);
/// The same for contents that `write` gives in pieces.
void replace_file(const std::filesystem::path& path, const std::function<void(const File&)>& write);

}  // namespace tessera
