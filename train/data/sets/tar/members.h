// The members of a tar archive, in the forms of V7, ustar, pax and GNU.
#pragma once

#include <optional>
#include <string>

#include <tessera/train/files/bytes.h>

namespace tessera::tar {

struct Member {
  std::string name;
  int64_t begin = 0;  ///< Of its first header, which may be one that only holds a long name.
  int64_t end = 0;    ///< Of its data.
  Bytes data;
  bool is_link = false;
};

/// Reads an archive, or a part of one that begins with a member. Faults are an `InputError` with the reason, to which
/// the caller adds the file.
class MemberReader {
 public:
  explicit MemberReader(Bytes archive) : archive_(archive) {}

  /// The next file or link. It goes on past an end mark, since archives may have been joined by `cat`.
  std::optional<Member> next();

 private:
  bool skip_end_mark();
  std::string_view take_header();
  Bytes take_data(uint64_t size, std::string_view name);

  Bytes archive_;
  size_t offset_ = 0;
};

}  // namespace tessera::tar
