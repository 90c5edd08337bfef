#include <algorithm>
#include <ranges>

#include <tessera/train/inference/audit/page.h>
#include <tessera/train/report/html.h>
#include <tessera/train/report/lineup.h>
#include <tessera/train/report/page.h>

namespace tessera {
namespace {

class AuditPage {
 public:
  AuditPage(const Audit& found, int64_t rows) : found_(found), rows_(rows) {}

  std::string labels() const {
    Lineup lineup{"Doubtful labels",
                  "Each sample, then two clear ones of its label, and two of the class that the model prefers."};
    for (const Audit::Verdict& one : found_.labels | std::views::take(rows_)) {
      if (one.best_class == one.label) continue;
      Row& row = lineup.rows.emplace_back(Row{sample(one.sample)});
      add_examples(row, one.label, 2, text("label {:.3f}", one.label_score), Mark::wrong, one.sample);
      add_examples(row, one.best_class, 2, text("model {:.3f}", one.best_score), Mark::right, one.sample);
    }
    return element_of(lineup);
  }

  std::string classes() const {
    Lineup lineup{"Classes that look like one", "Three samples of each, with the cosine of their mean embeddings."};
    for (const auto& [first, second, score] : found_.classes | std::views::take(rows_)) {
      Row& row = lineup.rows.emplace_back();
      add_examples(row, first, 3, text("{:.3f}", score), Mark::subject);
      add_examples(row, second, 3, text("{:.3f}", score), Mark::plain);
    }
    return element_of(lineup);
  }

  std::string duplicates() const {
    Lineup lineup{"Near-duplicates across classes",
                  text("Two samples with different labels, and a cosine of at least {}.", Audit::duplicate_cosine)};
    for (const auto& [first, second, score] : found_.duplicates | std::views::take(rows_)) {
      Row& row = lineup.rows.emplace_back(Row{sample(first), sample(second)});
      row.back().remark += text(", {:.3f}", score);
    }
    return element_of(lineup);
  }

 private:
  using Row = std::vector<Thumbnail>;
  using Mark = Thumbnail::Mark;

  Thumbnail sample(int64_t index) const {
    const std::string name = found_.name_of(index);
    return report::thumbnail_of(*found_.samples, index, name.substr(name.rfind('/') + 1), Mark::subject);
  }

  /// The samples of a class that the model is surest of. Names stand in for those that it lacks.
  void add_examples(Row& row, int64_t label, size_t count, const std::string& remark, Mark mark,
                    int64_t but_for = -1) const {
    const size_t end = row.size() + count;
    for (auto one = found_.labels.rbegin(); one != found_.labels.rend() && row.size() < end; ++one) {
      if (one->label != label || one->sample == but_for) continue;
      row.push_back(report::thumbnail_of(*found_.samples, one->sample, remark, mark));
    }
    row.resize(end, {.name = found_.samples->class_name(label), .remark = remark, .mark = mark});
  }

  static std::string element_of(Lineup& lineup) {
    constexpr size_t bytes_per_row = 60'000;
    if (lineup.rows.empty()) lineup.caption = "None were found.";
    return report::lineup_element(lineup, (lineup.rows.size() + 1) * bytes_per_row);
  }

  const Audit& found_;
  int64_t rows_;
};

}  // namespace

std::string audit_page(const Audit& found, const AuditOptions& options, const std::string& run_name, int64_t rows) {
  const AuditPage parts(found, rows);
  const auto doubted = std::ranges::count_if(found.labels, [](const auto& one) { return one.best_class != one.label; });
  const std::string title = "Audit of " + run_name;
  return report::page({.name = title, .state = report::State::finished},
                      text("<header><h1>{}</h1></header>\n<p class=\"note\">The model prefers another class for {} of "
                           "the {} samples of <bdi>{}</bdi>. A long run learns its wrong labels, and then doubts them "
                           "no more.</p>\n<section class=\"audit\">\n{}{}{}</section>\n",
                           report::escaped(title), report::grouped(doubted), report::grouped(std::ssize(found.labels)),
                           report::escaped(found.samples->source()), parts.labels(),
                           options.classes ? parts.classes() : "", options.duplicates ? parts.duplicates() : ""));
}

}  // namespace tessera
