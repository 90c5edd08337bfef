#include <algorithm>

#include <tessera/core/escape.h>
#include <tessera/train/commands/csv.h>

namespace tessera {
namespace {

bool starts_formula(std::string_view cell) {
  constexpr std::string_view signs[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
  cell.remove_prefix(std::min(cell.find_first_not_of(" \""), cell.size()));
  return std::ranges::any_of(signs, [&](std::string_view sign) { return cell.starts_with(sign); });
}

}  // namespace

std::string csv_field(std::string_view name) {
  const std::string plain = escape_controls(name);
  std::string field;
  for (size_t i = 0; i < plain.size(); ++i) {
    // Where the decimal mark is a comma, spreadsheets start a cell at each semicolon, whatever the quotes say.
    if ((i == 0 || plain[i - 1] == ';') && starts_formula(std::string_view(plain).substr(i))) field += '\'';
    field.append(plain[i] == '"' ? 2 : 1, plain[i]);
  }
  return field.find_first_of(",;\"") == std::string::npos ? field : '"' + field + '"';
}

}  // namespace tessera
