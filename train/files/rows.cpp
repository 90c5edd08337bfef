#include <algorithm>

#include <tessera/core/escape.h>
#include <tessera/train/files/rows.h>

namespace tessera {
namespace {

bool starts_formula(std::string_view cell) {
  constexpr std::string_view signs[] = {"=", "+", "-", "@", "＝", "＋", "－", "＠"};
  cell.remove_prefix(std::min(cell.find_first_not_of(" \""), cell.size()));
  return std::ranges::any_of(signs, [&](std::string_view sign) { return cell.starts_with(sign); });
}

}  // namespace

bool RowReader::next() {
  while (lines_.next()) {
    first_ = lines_;
    split();
    width_ = fields_.size();
    while (!fields_.empty() && fields_.back().empty()) fields_.pop_back();
    if (!fields_.empty()) return true;
  }
  return false;
}

void RowReader::split() {
  size_t count = 0;  // the strings of the row before are reused, which spares an allocation for each field
  for (std::string_view rest = lines_.line();; rest.remove_prefix(1)) {
    std::string& field = count < fields_.size() ? fields_[count] : fields_.emplace_back();
    ++count;
    rest = after_padding(rest);
    if (!rest.starts_with('"') || !take_quoted(rest, field)) {
      const size_t length = std::ranges::find_if(rest, [&](char letter) { return separates(letter); }) - rest.begin();
      field = trimmed(rest.substr(0, length));
      rest.remove_prefix(length);
    }
    if (rest.empty()) break;
  }
  fields_.resize(count);
}

std::string_view RowReader::after_padding(std::string_view rest) const {
  return rest.substr(std::min(rest.find_first_not_of(separator_ == '\t' ? " " : " \t"), rest.size()));
}

/// Moves `rest` past the quoted field that it begins with. Returns false, and leaves it, if the quotes enclose only
/// the field's start, as in `"Weird Al" Yankovic`.
bool RowReader::take_quoted(std::string_view& rest, std::string& field) {
  const LineReader opening = lines_;
  const auto give_up = [&](const std::string& fault) {
    place().require(trimmed(line()).starts_with('#'), "{}", fault);  // a comment's quotes need not pair up
    lines_ = opening;
    return false;
  };
  std::string_view inside = rest.substr(1);
  field.clear();
  while (true) {
    const size_t quote = inside.find('"');
    field += inside.substr(0, quote);
    if (quote == std::string_view::npos) {
      if (line().starts_with("# ")) return false;  // a comment ends with its line
      if (!lines_.next() || lines_.line().data() - line().data() > static_cast<int64_t>(max_line_bytes)) {
        return give_up("a quote opens in this row and is not closed");
      }
      field += '\n';
      inside = lines_.line();
      continue;
    }
    inside.remove_prefix(quote + 1);
    if (!inside.starts_with('"')) break;
    field += '"';
    inside.remove_prefix(1);
  }
  if (separator_ != blanks) inside = after_padding(inside);
  if (inside.empty() || separates(inside.front())) {
    field = std::string(trimmed(field));
    rest = inside;
    return true;
  }
  if (lines_.number() == opening.number()) return false;
  return give_up(text("a quote opens in this row, and closes in the middle of a field on line {}", lines_.number()));
}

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
