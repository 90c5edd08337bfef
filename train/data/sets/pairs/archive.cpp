// Python and NumPy pickle bytes and arrays as calls of their own functions. These are told by name, and their
// arguments are read as data. The depth of each pattern is fixed, so an object that contains itself matches none.
#include <algorithm>
#include <map>
#include <optional>
#include <unordered_map>

#include <tessera/train/data/sets/pairs/formats.h>
#include <tessera/train/data/sets/pairs/pickle.h>
#include <tessera/train/files/bytes.h>

namespace tessera {
namespace {

using Object = Pickle::Object;
using Kind = Object::Kind;

[[noreturn]] void refuse(const Object& found, std::string_view expected) {
  constexpr std::string_view kinds[] = {"None", "a number", "bytes", "text", "a list", "the name", "a call of"};
  const std::string name = found.module.empty() ? "" : ' ' + excerpt(text("{}.{}", found.module, found.letters));
  fail<InputError>("expected {}, but found {}{}", expected, kinds[static_cast<int>(found.kind)], name);
}

bool calls(const Object& object, std::string_view package, std::string_view name) {
  return object.kind == Kind::call && object.letters == name &&
         object.module.substr(0, object.module.find('.')) == package;
}

const Object& item(const Object& whole, size_t index) {
  require<InputError>(index < whole.items.size(), "an array or a string is incomplete");
  return *whole.items[index];
}

const Object& argument(const Object& call, size_t index) { return item(item(call, 0), index); }
const Object& state(const Object& call, size_t index) { return item(item(call, 1), index); }

PickledBytes bytes_of(const Object& object, std::string_view expected) {
  const bool wrapped = calls(object, "builtins", "bytearray") || calls(object, "__builtin__", "bytearray");
  const Object& inner = wrapped ? argument(object, 0) : object;
  if (inner.kind == Kind::bytes) return {inner.letters};
  if (wrapped && inner.kind == Kind::text) return {inner.letters, true};  // as Python 2 writes it
  if (calls(inner, "__builtin__", "bytes") && item(inner, 0).items.empty()) return {};
  if (!calls(inner, "_codecs", "encode") || argument(inner, 1).letters != "latin1") refuse(inner, expected);
  return {argument(inner, 0).letters, true};
}

/// A NumPy array or scalar. Its shape does not matter here.
struct Array {
  std::string_view type;  ///< Such as "u1".
  std::endian order;
  PickledBytes elements;
};

std::optional<Array> array_of(const Object& object) {
  const auto from = [](const Object& dtype, const Object& elements) {
    if (!calls(dtype, "numpy", "dtype")) refuse(dtype, "an array's type");
    const std::string_view type = argument(dtype, 0).letters;
    return Array{type, state(dtype, 1).letters == ">" ? std::endian::big : std::endian::little,
                 bytes_of(elements, "an array of numbers")};
  };
  if (calls(object, "numpy", "_reconstruct")) return from(state(object, 2), state(object, 4));
  if (calls(object, "numpy", "_frombuffer")) return from(argument(object, 1), argument(object, 0));
  if (calls(object, "numpy", "scalar")) return from(argument(object, 0), argument(object, 1));
  return std::nullopt;
}

PickledBytes image_of(const Object& object) {
  const std::optional<Array> array = array_of(object);
  if (!array) return bytes_of(object, "an encoded image");
  require<InputError>(array->type == "u1", "an image is an array of {}, but must be uint8", excerpt(array->type));
  return array->elements;
}

bool flag_of(uint64_t value) {
  require<InputError>(value <= 1, "is_same has a value other than 0 and 1");
  return value == 1;
}

std::vector<bool> flags_of(const Array& array) {
  constexpr std::string_view types[] = {"b1", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"};
  require<InputError>(std::ranges::count(types, array.type) > 0,
                      "is_same has the type {}, but needs booleans or integers", excerpt(array.type));
  const size_t width = array.type[1] - '0';
  const std::vector<uint8_t> bytes = array.elements.read();
  std::vector<bool> flags;
  for (size_t first = 0; first + width <= bytes.size(); first += width) {
    flags.push_back(flag_of(unsigned_in({&bytes[first], width}, array.order)));
  }
  return flags;
}

std::vector<bool> flags_of(const Object& object) {
  if (const std::optional<Array> array = array_of(object)) return flags_of(*array);
  if (object.kind != Kind::sequence) refuse(object, "the list is_same");
  std::vector<bool> flags;
  for (const Object* flag : object.items) {
    const std::optional<Array> scalar = array_of(*flag);
    const std::vector<bool> values = scalar ? flags_of(*scalar) : std::vector<bool>{};
    if (flag->kind != Kind::integer && values.size() != 1) refuse(*flag, "a boolean in is_same");
    flags.push_back(scalar ? values.front() : flag_of(flag->number));
  }
  return flags;
}

/// Numbers the distinct images. A third of LFW's are repeats, which need not be embedded again.
class ImageTable {
 public:
  explicit ImageTable(std::vector<PickledBytes>& images) : images_(images) {}

  int64_t number_of(const PickledBytes& image) {
    const auto [known, fresh] = by_address_.try_emplace(image.stored.data(), 0);
    if (fresh) known->second = by_content_.try_emplace(image, std::ssize(images_)).first->second;
    if (known->second == std::ssize(images_)) images_.push_back(image);
    return known->second;
  }

 private:
  std::vector<PickledBytes>& images_;
  std::unordered_map<const char*, int64_t> by_address_;  // so that many references to one image cost one comparison
  std::map<PickledBytes, int64_t> by_content_;
};

}  // namespace

std::vector<uint8_t> PickledBytes::read() const {
  std::vector<uint8_t> bytes(stored.begin(), stored.end());
  if (!as_text) return bytes;
  size_t count = 0;
  for (size_t i = 0; i < bytes.size(); ++i) {
    uint8_t byte = bytes[i];
    if (byte >= 0x80) {
      require<InputError>(byte >> 1 == 0xC2 >> 1 && ++i < bytes.size(), "its bytes are not Latin-1 text");
      byte = byte << 6 | (bytes[i] & 0x3F);
    }
    bytes[count++] = byte;
  }
  bytes.resize(count);
  return bytes;
}

PairArchive parse_pair_archive(std::string_view bytes) {
  const Pickle pickle(bytes);
  const Object& root = pickle.root();
  if (root.kind != Kind::sequence || root.items.size() != 2) refuse(root, "the two lists (images, is_same)");
  const Object& images = item(root, 0);
  if (images.kind != Kind::sequence) refuse(images, "a list of images");
  const std::vector<bool> same = flags_of(item(root, 1));
  require<InputError>(images.items.size() == 2 * same.size(), "it has {} images for {} pairs, but each needs two",
                      images.items.size(), same.size());

  PairArchive archive;
  ImageTable table(archive.images);
  for (size_t pair = 0; pair < same.size(); ++pair) {
    archive.pairs.push_back({table.number_of(image_of(item(images, 2 * pair))),
                             table.number_of(image_of(item(images, 2 * pair + 1))), same[pair]});
  }
  return archive;
}

}  // namespace tessera
