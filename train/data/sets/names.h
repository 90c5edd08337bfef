// Millions of names in little memory, and the order of classes.
#pragma once

#include <algorithm>
#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

#include <tessera/train/files/strings.h>

namespace tessera {

/// Names without a zero byte, end to end in blocks that never move. Each costs nine bytes beyond its letters.
class NameTable {
 public:
  NameTable() = default;
  NameTable(NameTable&&) noexcept = default;  // a copy would point into the original
  NameTable& operator=(NameTable&&) noexcept = default;

  int64_t size() const { return std::ssize(starts_); }
  std::string_view operator[](int64_t index) const { return starts_[index]; }
  void add(std::string_view name);

 private:
  std::deque<std::string> blocks_;
  std::deque<const char*> starts_;
};

/// Numbers the distinct names in the order in which they come.
class NameIndex {
 public:
  int64_t size() const { return names_.size(); }
  std::string_view operator[](int64_t number) const { return names_[number]; }
  int32_t number_of(std::string_view name);

 private:
  static constexpr int32_t vacant = -1;

  int32_t& slot_of(std::string_view name);

  NameTable names_;
  std::vector<int32_t> slots_;  ///< A hash table of numbers with linear probing, at most half full.
};

/// The order of numerals by value. Of equal ones, that with more leading zeros comes first.
bool smaller_numeral(std::string_view a, std::string_view b);

/// Sorts by the bytes of `name_of(item)`, or by value if all names are numerals. So the same classes get the same
/// labels on every machine and from every type of set, those that store labels as numbers included.
template <class Item, class NameOf>
void sort_classes(std::vector<Item>& classes, const NameOf& name_of) {
  if (std::ranges::all_of(classes, is_numeral, name_of)) {
    std::ranges::stable_sort(classes, smaller_numeral, name_of);
  } else {
    std::ranges::stable_sort(classes, {}, name_of);
  }
}

}  // namespace tessera
