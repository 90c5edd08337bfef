#include <algorithm>
#include <charconv>
#include <cmath>
#include <cstdlib>
#include <limits>
#include <span>

#include <tessera/train/config/spelling.h>
#include <tessera/train/config/values.h>
#include <tessera/train/files/charsets.h>

namespace tessera::config {
namespace {

struct Unit {
  std::string_view suffix;
  double factor;
};

// Largest first, so that a value is written with the first unit that divides it.
constexpr Unit time_units[] = {{"d", 86400}, {"h", 3600}, {"m", 60}, {"min", 60}, {"s", 1}};
constexpr Unit byte_units[] = {{"TiB", 0x1p40}, {"TB", 1e12},    {"GiB", 0x1p30}, {"GB", 1e9}, {"MiB", 0x1p20},
                               {"MB", 1e6},     {"KiB", 0x1p10}, {"kB", 1e3},     {"B", 1}};

/// Up to here every integer is a double.
constexpr double largest_exact_integer = 0x1p53;

bool is_digit(char letter) { return '0' <= letter && letter <= '9'; }

/// All of `word` as a number, which may have a plus sign, and underscores between its digits.
template <class T>
std::optional<T> parse(std::string_view word) {
  if (word.starts_with('+') && !word.starts_with("+-")) word.remove_prefix(1);
  std::string digits;
  for (size_t i = 0; i < word.size(); ++i) {
    const bool groups =
        word[i] == '_' && i > 0 && i + 1 < word.size() && is_digit(word[i - 1]) && is_digit(word[i + 1]);
    if (!groups) digits += word[i];
  }
  T value{};
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size() || !std::isfinite(value)) return std::nullopt;
  return value;
}

/// Also takes `1e6` and `30.0`.
std::optional<int64_t> parse_integer(std::string_view word) {
  if (const auto exact = parse<int64_t>(word)) return exact;
  if (word.ends_with(".000")) return std::nullopt;  // in much of the world 10.000 is ten thousand
  const auto real = parse<double>(word);
  if (!real || *real != std::floor(*real) || std::abs(*real) > largest_exact_integer) return std::nullopt;
  return static_cast<int64_t>(*real);
}

std::optional<double> parse_with_unit(std::string_view word, std::span<const Unit> units) {
  const size_t digits_end = word.find_last_of("0123456789") + 1;
  const size_t suffix_start = std::min(word.find_first_not_of(' ', digits_end), word.size());
  const auto number = parse<double>(word.substr(0, digits_end));
  for (const Unit& unit : units) {
    if (number && lowercase(unit.suffix) == lowercase(word.substr(suffix_start))) return *number * unit.factor;
  }
  return std::nullopt;
}

Node write_with_unit(double amount, std::span<const Unit> units) {
  const auto whole = std::ranges::find_if(units, [&](const Unit& unit) { return std::fmod(amount, unit.factor) == 0; });
  const Unit& unit = whole == units.end() ? units.back() : *whole;
  return Node::scalar(text("{}{}", amount / unit.factor, unit.suffix));
}

void expect(bool condition, const Node& node, std::string_view wanted) {
  node.place.require(condition && node.kind == Node::Kind::scalar, "needs {}, but has {}", wanted, summary(node));
}

void check_range(const Node& node, const Limits& limits, double value) {
  const bool high_enough = !limits.low || (limits.low_excluded ? value > *limits.low : value >= *limits.low);
  const bool low_enough = !limits.high || (limits.high_excluded ? value < *limits.high : value <= *limits.high);
  node.place.require(high_enough && low_enough, "is {}, but must be {}", node.value, limits);
}

}  // namespace

std::string to_string(const Limits& limits) {
  if (!limits.choices.empty()) return "one of " + join(limits.choices);
  if (limits.low && limits.high) {
    return text("in {}{}, {}{}", limits.low_excluded ? '(' : '[', *limits.low, *limits.high,
                limits.high_excluded ? ')' : ']');
  }
  if (limits.low) return text("{} {}", limits.low_excluded ? "above" : "at least", *limits.low);
  if (limits.high) return text("{} {}", limits.high_excluded ? "below" : "at most", *limits.high);
  return "";
}

void read_scalar(const Node& node, const Limits&, bool& value) {
  const std::string word = lowercase(node.value);
  value = word == "true" || word == "yes" || word == "on";
  expect(value || word == "false" || word == "no" || word == "off", node, "true or false");
}

void read_scalar(const Node& node, const Limits& limits, int64_t& value) {
  const auto integer = parse_integer(node.value);
  expect(integer.has_value(), node, "an integer");
  check_range(node, limits, static_cast<double>(*integer));
  value = *integer;
}

void read_scalar(const Node& node, const Limits& limits, int& value) {
  int64_t wide = 0;
  read_scalar(node, limits, wide);
  check_range(node, {.low = std::numeric_limits<int>::min(), .high = std::numeric_limits<int>::max()},
              static_cast<double>(wide));
  value = static_cast<int>(wide);
}

void read_scalar(const Node& node, const Limits& limits, double& value) {
  const auto number = parse<double>(node.value);
  expect(number.has_value(), node, "a number");
  check_range(node, limits, *number);
  value = *number;
}

void read_scalar(const Node& node, const Limits& limits, std::string& value) {
  const auto& choices = limits.choices;
  expect(true, node, choices.empty() ? "text" : to_string(limits));
  if (!choices.empty() && std::ranges::find(choices, node.value) == choices.end()) {
    const std::string meant = closest(node.value, choices);
    node.place.fail("is {}, but must be {}{}", summary(node), limits,
                    meant.empty() ? "" : text(". Did you mean '{}'?", meant));
  }
  value = node.value;
}

void read_scalar(const Node& node, const Limits&, Path& value) {
  value = {.place = node.place};
  if (node.is_null()) return;
  expect(!node.value.empty(), node, "a path");
  if (node.value.starts_with("~/")) {
    const char* home = std::getenv("HOME");
    node.place.require(home != nullptr, "starts with ~/, but HOME is not set");
    value.path = home + node.value.substr(1);
  } else {
    value.path = node.value;
  }
}

void read_scalar(const Node& node, const Limits&, Interval& value) {
  const auto steps = parse_integer(node.value);
  const auto seconds = parse_with_unit(node.value, time_units);
  value = {.steps = steps.value_or(0), .seconds = seconds.value_or(0)};
  expect((steps || seconds) && value.steps >= 0 && value.seconds >= 0, node,
         "a number of steps, or a time such as 30s, 15m or 2h");
}

void read_scalar(const Node& node, const Limits&, Duration& value) {
  value.seconds = parse_with_unit(node.value, time_units).value_or(0);
  expect(value.seconds > 0, node, "a time such as 30s, 15m or 2h");
}

void read_scalar(const Node& node, const Limits& limits, Bytes& value) {
  const auto plain = parse_integer(node.value);
  const double count = plain ? static_cast<double>(*plain) : parse_with_unit(node.value, byte_units).value_or(-1);
  expect(0 <= count && count <= largest_exact_integer, node, "a size such as 500MB or 2GiB");
  check_range(node, limits, count);
  value.count = std::llround(count);
}

Node write_scalar(bool value) { return Node::scalar(value ? "true" : "false"); }
Node write_scalar(int64_t value) { return Node::scalar(std::to_string(value)); }
Node write_scalar(int value) { return Node::scalar(std::to_string(value)); }
Node write_scalar(double value) { return Node::scalar(text("{}", value)); }
Node write_scalar(const std::string& value) { return Node::scalar(value); }

// In full, so that the written config means the same from any working folder.
Node write_scalar(const Path& value) {
  return value.empty() ? Node{} : Node::scalar(std::filesystem::absolute(value.path).string());
}

Node write_scalar(const Interval& value) {
  return value.seconds > 0 ? write_with_unit(value.seconds, time_units) : write_scalar(value.steps);
}

Node write_scalar(const Duration& value) { return write_with_unit(value.seconds, time_units); }

Node write_scalar(const Bytes& value) {
  return value.count > 0 ? write_with_unit(static_cast<double>(value.count), byte_units) : write_scalar(value.count);
}

}  // namespace tessera::config
