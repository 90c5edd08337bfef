#include <tuple>

#include <tessera/train/data/sets/names.h>

namespace tessera {

void NameTable::add(std::string_view name) {
  constexpr size_t block_bytes = 1 << 16;
  if (blocks_.empty() || blocks_.back().size() + name.size() >= blocks_.back().capacity()) {
    blocks_.emplace_back().reserve(std::max(block_bytes, name.size() + 1));
  }
  std::string& block = blocks_.back();
  starts_.push_back(block.data() + block.size());
  block.append(name).push_back('\0');
}

int32_t& NameIndex::slot_of(std::string_view name) {
  for (size_t at = std::hash<std::string_view>()(name);; ++at) {
    int32_t& slot = slots_[at & (slots_.size() - 1)];
    if (slot == vacant || names_[slot] == name) return slot;
  }
}

int32_t NameIndex::number_of(std::string_view name) {
  if (2 * size() >= std::ssize(slots_)) {
    slots_.assign(std::max<size_t>(2 * slots_.size(), 16), vacant);
    for (int32_t number = 0; number < size(); ++number) slot_of(names_[number]) = number;
  }
  int32_t& slot = slot_of(name);
  if (slot == vacant) {
    slot = static_cast<int32_t>(size());
    names_.add(name);
  }
  return slot;
}

bool smaller_numeral(std::string_view a, std::string_view b) {
  const auto key = [](std::string_view numeral) {
    const std::string_view digits = numeral.substr(std::min(numeral.find_first_not_of('0'), numeral.size()));
    return std::tuple(digits.size(), digits, -std::ssize(numeral));
  };
  return key(a) < key(b);
}

}  // namespace tessera
