// A pickle is a program for a stack machine, which Python's `pickletools` documents. This one knows the instructions
// that build numbers, strings, lists and tuples, and those that name and call.
#include <unordered_map>

#include <tessera/core/error.h>
#include <tessera/train/data/sets/pairs/pickle.h>
#include <tessera/train/files/bytes.h>
#include <tessera/train/files/refusals.h>

namespace tessera {
namespace {

using Object = Pickle::Object;
using Kind = Object::Kind;

/// A byte of the file can make an object of 80 bytes. An image takes about ten.
constexpr size_t max_objects = 1 << 23;

enum class Code : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  bytes4 = 'B',
  bytes1 = 'C',
  int4 = 'J',
  int1 = 'K',
  int2 = 'M',
  none = 'N',
  reduce = 'R',
  python2_string4 = 'T',
  python2_string1 = 'U',
  text4 = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  get1 = 'h',
  get4 = 'j',
  put1 = 'q',
  put4 = 'r',
  tuple = 't',
  protocol = 0x80,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  yes = 0x88,
  no = 0x89,
  long1 = 0x8a,
  text1 = 0x8c,
  text8 = 0x8d,
  bytes8 = 0x8e,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

class Machine {
 public:
  Machine(std::string_view bytes, std::deque<Object>& objects) : rest_(bytes), size_(bytes.size()), objects_(objects) {}

  const Object* run() {
    require<InputError>(rest_.starts_with('\x80'), "{}", other_form(rest_, "a pickle of protocol 2 or later"));
    for (Code code = next_code(); code != Code::stop; code = next_code()) obey(code);
    return pop();
  }

 private:
  void obey(Code code) {
    switch (code) {
      case Code::protocol:
        return check(unsigned_of(1) <= 5, "a protocol above 5");
      case Code::frame:
        take(8);
        return;  // only a hint for buffering
      case Code::mark:
        return marks_.push_back(stack_.size());

      case Code::none:
        return push({});
      case Code::no:
        return push({Kind::integer, 0});
      case Code::yes:
        return push({Kind::integer, 1});
      case Code::int1:
        return push({Kind::integer, static_cast<int64_t>(unsigned_of(1))});
      case Code::int2:
        return push({Kind::integer, static_cast<int64_t>(unsigned_of(2))});
      case Code::int4:
        return push({Kind::integer, signed_of(4)});
      case Code::long1:
        return push({Kind::integer, signed_of(unsigned_of(1))});

      case Code::bytes1:
      case Code::python2_string1:
        return push_counted(Kind::bytes, 1);
      case Code::bytes4:
      case Code::python2_string4:
        return push_counted(Kind::bytes, 4);
      case Code::bytes8:
      case Code::bytearray8:
        return push_counted(Kind::bytes, 8);
      case Code::text1:
        return push_counted(Kind::text, 1);
      case Code::text4:
        return push_counted(Kind::text, 4);
      case Code::text8:
        return push_counted(Kind::text, 8);

      case Code::empty_list:
      case Code::empty_tuple:
        return push({Kind::sequence});
      case Code::tuple1:
        return push_tuple(1);
      case Code::tuple2:
        return push_tuple(2);
      case Code::tuple3:
        return push_tuple(3);
      case Code::tuple:
        return push_tuple(pop_mark());
      case Code::append:
        return extend(Kind::sequence, 1);
      case Code::appends:
        return extend(Kind::sequence, pop_mark());

      case Code::put1:
        return remember(unsigned_of(1));
      case Code::put4:
        return remember(unsigned_of(4));
      case Code::memoize:
        return remember(memo_.size());
      case Code::get1:
        return recall(unsigned_of(1));
      case Code::get4:
        return recall(unsigned_of(4));

      case Code::global: {
        const std::string_view module = take_line();
        return push({.kind = Kind::global, .letters = take_line(), .module = module});
      }
      case Code::stack_global: {
        const auto named = pop_many(2);
        return push({.kind = Kind::global, .letters = named[1]->letters, .module = named[0]->letters});
      }
      case Code::reduce: {
        const auto call = pop_many(2);
        check(call[0]->kind == Kind::global && call[1]->kind == Kind::sequence, "a call of something without a name");
        return push({.kind = Kind::call, .letters = call[0]->letters, .module = call[0]->module, .items = {call[1]}});
      }
      case Code::build:
        return extend(Kind::call, 1);

      default:
        fail<InputError>("it holds more than lists, tuples, bytes and arrays: instruction {:#04x} at byte {}",
                         static_cast<int>(code), position() - 1);
    }
  }

  size_t position() const { return size_ - rest_.size(); }

  void check(bool sound, std::string_view fault) const {
    require<InputError>(sound, "it is damaged before byte {}: {}", position(), fault);
  }

  std::string_view take(uint64_t count) {
    require<InputError>(count <= rest_.size(), "it is cut short after {} bytes", size_);
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }

  std::string_view take_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  Bytes take_integer(uint64_t width) {
    check(width <= 8, "an integer of more than 64 bits");
    return to_bytes(take(width));
  }

  uint64_t unsigned_of(uint64_t width) { return unsigned_in(take_integer(width), std::endian::little); }
  int64_t signed_of(uint64_t width) { return signed_in(take_integer(width), std::endian::little); }
  Code next_code() { return static_cast<Code>(unsigned_of(1)); }

  void push(Object object) {
    require<InputError>(objects_.size() < max_objects, "it has more than {} objects", max_objects);
    stack_.push_back(&objects_.emplace_back(std::move(object)));
  }

  void push_counted(Kind kind, int width) { push({.kind = kind, .letters = take(unsigned_of(width))}); }
  void push_tuple(size_t count) { push({.kind = Kind::sequence, .items = pop_many(count)}); }

  std::vector<const Object*> pop_many(size_t count) {
    check(count <= stack_.size(), "too few values on the stack");
    std::vector<const Object*> popped(stack_.end() - count, stack_.end());
    stack_.resize(stack_.size() - count);
    return popped;
  }

  const Object* pop() { return pop_many(1).front(); }

  Object& top() const {
    check(!stack_.empty(), "too few values on the stack");
    return *stack_.back();
  }

  /// Returns how many values lie above the mark.
  size_t pop_mark() {
    check(!marks_.empty() && marks_.back() <= stack_.size(), "a list or a tuple without a start");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  /// Moves the top `count` values into the object below them, which is of this `kind`.
  void extend(Kind kind, size_t count) {
    const std::vector<const Object*> values = pop_many(count);
    check(top().kind == kind, "values for something that takes none");
    top().items.insert(top().items.end(), values.begin(), values.end());
  }

  void remember(uint64_t key) {
    check(key <= objects_.size(), "a reference beyond the objects");  // they are numbered in turn, from 0 or 1
    memo_[key] = &top();
  }

  void recall(uint64_t key) {
    check(memo_.contains(key), "a reference to nothing");
    stack_.push_back(memo_[key]);
  }

  std::string_view rest_;
  size_t size_;
  std::deque<Object>& objects_;
  std::vector<Object*> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<uint64_t, Object*> memo_;
};

}  // namespace

Pickle::Pickle(std::string_view bytes) : root_(Machine(bytes, objects_).run()) {}

}  // namespace tessera
