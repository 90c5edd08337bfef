#include <algorithm>
#include <span>

#include <tessera/core/error.h>
#include <tessera/train/report/html.h>
#include <tessera/train/report/lineup.h>

namespace tessera::report {
namespace {

constexpr size_t least_thumbnail_bytes = 1500;

/// The elements of the first `rows` that fit, in a card.
template <class Row>
std::string card_of_rows(std::string_view title, std::string_view caption, const std::vector<Row>& rows, size_t bytes,
                         std::string_view open, std::string_view close, const auto& element_of) {
  std::string html = text(R"(<figure class="card"><figcaption><h3>{}</h3></figcaption><p class="note">{}</p>{})",
                          escaped(title), escaped(caption, 500), open);
  size_t shown = 0;
  for (; shown < rows.size(); ++shown) {
    const std::string element = element_of(rows[shown]);
    if (html.size() + element.size() > bytes) break;
    html += element;
  }
  if (html.size() > bytes) return "";
  html += close;
  if (shown < rows.size())
    html += text(R"(<p class="note">Rows that do not fit the page: {}.</p>)", rows.size() - shown);
  return html + "</figure>\n";
}

std::string thumbnail_figure(const Thumbnail& thumbnail, size_t bytes) {
  constexpr const char* marks[] = {"plain", "subject", "right", "wrong"};
  const std::string words = text("<figcaption><bdi>{}</bdi><small><bdi>{}</bdi></small></figcaption>",
                                 escaped(thumbnail.name, 80), escaped(thumbnail.remark, 80));
  const size_t left = std::max(bytes - std::min(bytes, words.size() + 50), least_thumbnail_bytes);
  return text(R"(<figure class="{}">{}{}</figure>)", marks[static_cast<int>(thumbnail.mark)],
              thumbnail.image ? thumbnail_element(*thumbnail.image, left) : "", words);
}

}  // namespace

bool has_images(const Dataset& set) {
  const auto [shape, dtype] = set.layout();
  return dtype == DType::uint8 && shape.size() == 3 && (shape[0] == 1 || shape[0] == 3);
}

Thumbnail thumbnail_of(const Dataset& set, int64_t sample, std::string remark, Thumbnail::Mark mark) {
  Thumbnail thumbnail{.name = "unreadable", .remark = std::move(remark), .mark = mark};
  try {
    std::vector<uint8_t> input(set.layout().bytes());
    RandomStream unused(RandomKey{});
    const int64_t label = read_checked(set, sample, unused, input);
    thumbnail.name = label == Dataset::no_label ? "no class" : set.class_name(label);
    if (has_images(set)) {
      const Shape shape = set.layout().shape;
      thumbnail.image.emplace(shape[1], shape[2], shape[0]).pixels = std::move(input);
    }
  } catch (const InputError&) {
    return thumbnail;  // it was read a moment ago, and one picture less should end no run
  }
  return thumbnail;
}

std::string lineup_element(const Lineup& lineup, size_t bytes) {
  size_t columns = 1;
  for (const std::vector<Thumbnail>& row : lineup.rows) columns = std::max(columns, row.size());
  const size_t each = bytes * 9 / 10 / (columns * std::max<size_t>(lineup.rows.size(), 1));
  return card_of_rows(lineup.title, lineup.caption, lineup.rows, bytes,
                      text(R"(<div class="lineup" style="--columns:{}">)", columns), "</div>",
                      [&](const std::vector<Thumbnail>& row) {
                        std::string html = "\n<div>";
                        for (const Thumbnail& thumbnail : row) html += thumbnail_figure(thumbnail, each);
                        return html + "</div>";
                      });
}

std::string table_element(const Table& table, size_t bytes) {
  const auto row_of = [](const std::vector<std::string>& cells, std::string_view tag) {
    std::string html = "\n<tr>";
    for (const std::string& cell : cells) html += text("<{}><bdi>{}</bdi>", tag, escaped(cell));
    return html;
  };
  return card_of_rows(table.title, table.caption, table.rows, bytes,
                      R"(<table class="list">)" + row_of(table.header, "th"), "</table>",
                      [&](const std::vector<std::string>& row) { return row_of(row, "td"); });
}

}  // namespace tessera::report
