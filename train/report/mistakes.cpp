#include <tessera/train/report/lineup.h>
#include <tessera/train/report/mistakes.h>

namespace tessera::report {

void draw_mistakes(const Mistakes& mistakes, const std::string& set_name, Figures& figures) {
  using enum Thumbnail::Mark;
  const std::string of_set = set_name.empty() ? "" : ": " + set_name;
  const auto line_up = [&](const char* title, const char* which, const std::vector<Mistakes::Example>& examples) {
    if (examples.empty() || !has_images(*mistakes.queries)) return;
    Lineup lineup{title + of_set, text("{} Beside each are its nearest images with their cosines, and last its best "
                                       "match if that is not among them.",
                                       which)};
    for (const auto& [query, nearest] : examples) {
      lineup.rows.push_back({thumbnail_of(*mistakes.queries, query, "query", subject)});
      for (const auto& [image, score, matches] : nearest) {
        lineup.rows.back().push_back(thumbnail_of(
            *mistakes.gallery, image, text("{} {:.3f}", matches ? "✓" : "✗", score), matches ? right : wrong));
      }
    }
    figures.lineups.push_back(std::move(lineup));
  };
  line_up("Worst misses", "The queries that a wrong image is closest to.", mistakes.worst);
  line_up("Sample queries", "The same queries at each evaluation.", mistakes.typical);

  if (mistakes.confusions.empty()) return;
  Table table{"Most confused classes" + of_set,
              mistakes.typical.empty() ? "By the head's best class." : "By the class of the nearest image.",
              {"Class", "Taken for", "Samples"}};
  for (const auto& [label, taken_for, count, samples] : mistakes.confusions) {
    table.rows.push_back({mistakes.gallery->class_name(label), mistakes.gallery->class_name(taken_for),
                          text("{} of {}", count, samples)});
  }
  figures.tables.push_back(std::move(table));
}

}  // namespace tessera::report
