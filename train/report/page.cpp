#include <algorithm>
#include <ctime>
#include <set>
#include <sstream>

#include <tessera/train/data/permutation.h>
#include <tessera/train/report/chart.h>
#include <tessera/train/report/html.h>
#include <tessera/train/report/lineup.h>
#include <tessera/train/report/page.h>
#include <tessera/train/report/style.h>
#include <tessera/train/utilities/seed.h>

namespace tessera::report {
namespace {

constexpr size_t chart_bytes = 500'000;
constexpr size_t plot_bytes = 200'000;
constexpr size_t picture_bytes = 450'000;  // for pictures and lineups
constexpr size_t sample_bytes = 600'000;
constexpr size_t table_bytes = 30'000;
constexpr size_t config_bytes = 50'000;

constexpr size_t most_tiles = 4;  // more evaluation figures than this get a table
constexpr int64_t most_samples = 24;
constexpr int refresh_seconds = 30;

/// What the loop records of itself, apart from what the task does.
struct Gauge {
  const char* name;
  const char* title;
  double factor = 1;
  double least_top = 0;  // of the chart, so that a trifle looks like one
};
constexpr Gauge gauges[] = {{"lr", "Learning rate"},
                            {"samples_per_s", "Samples per second"},
                            {"data_wait", "Data wait, % of the time", 100, 10}};

std::string section(std::string_view title, std::string_view remark, std::string_view kind, std::string_view body) {
  if (body.empty()) return "";
  return text("<h2>{}<small>{}</small></h2>\n<section class=\"{}\">\n{}</section>\n", title, remark, kind, body);
}

/// As many charts as fit in `bytes`, and a note on the rest.
std::string charts_within(const std::vector<Plot>& plots, size_t bytes) {
  std::string html;
  int64_t left_out = 0;
  for (const Plot& plot : plots) {
    const std::string chart = chart_element(plot);
    if (html.size() + chart.size() <= bytes) {
      html += chart;
    } else {
      ++left_out;
    }
  }
  return left_out == 0 ? html : html + text(R"(<p class="note">Charts that do not fit the page: {}.</p>)", left_out);
}

std::string tile(std::string_view label, std::string_view value, std::string_view remark) {
  return text(R"(<div class="card"><small><bdi>{}</bdi></small><b>{}</b><small>{}</small></div>)", escaped(label),
              value, remark);
}

std::string tiles(const Summary& summary, const Histories& training, const Histories& evaluation) {
  std::string html = tile("Step", grouped(summary.step), "of " + grouped(summary.total_steps));
  if (summary.state == State::running && summary.seconds_left) {
    html += tile("Time left", format_duration(*summary.seconds_left), "at the present pace");
  }
  if (training.contains("loss")) html += tile("Loss", rounded(training.at("loss").latest()), "in training");
  if (evaluation.size() <= most_tiles) {
    for (const auto& [name, history] : evaluation) {
      html += tile(name, rounded(history.latest()), "at step " + grouped(history.latest_step()));
    }
  }
  if (training.contains("samples_per_s") && training.contains("data_wait")) {
    html += tile("Samples per second", rounded(training.at("samples_per_s").latest()),
                 text("data wait {:.0f}%", 100 * training.at("data_wait").latest()));
  }
  return html;
}

/// The set and the metric of an evaluation figure, which is named SET/METRIC if its set has a name.
std::pair<std::string, std::string> split_name(const std::string& name) {
  const size_t slash = name.rfind('/');
  return {slash == std::string::npos ? "eval" : name.substr(0, slash), name.substr(slash + 1)};
}

/// The latest figures, with a row for each set and a column for each metric.
std::string table(const Histories& evaluation) {
  std::map<std::string, std::map<std::string, const History*>> sets;
  std::set<std::string> metrics;
  for (const auto& [name, history] : evaluation) {
    const auto [set, metric] = split_name(name);
    sets[set][metric] = &history;
    metrics.insert(metric);
  }
  std::string html = "<tr><th>Set";
  for (const std::string& metric : metrics) html += text("<th><bdi>{}</bdi>", escaped(metric));
  html += "<th>Step";
  for (const auto& [set, figures] : sets) {
    html += text("\n<tr><th><bdi>{}</bdi>", escaped(set));
    int64_t step = 0;
    for (const std::string& metric : metrics) {
      html += "<td>";
      if (!figures.contains(metric)) continue;
      html += format_figure(metric, figures.at(metric)->latest());
      step = std::max(step, figures.at(metric)->latest_step());
    }
    html += text("<td><small>{}</small>", grouped(step));
  }
  if (html.size() > table_bytes) {
    return R"(<p class="note">The latest figures are too many to list: see metrics.jsonl.</p>)";
  }
  return text("<section class=\"card latest\"><table>{}</table></section>\n", html);
}

const char* to_string(State state) {
  constexpr const char* names[] = {"running", "stopped", "finished", "failed"};
  return names[static_cast<int>(state)];
}

std::string local_time() {
  const std::time_t now = std::time(nullptr);
  std::tm parts{};
  char line[64];
  return {line, std::strftime(line, sizeof line, "%Y-%m-%d %H:%M:%S %Z", localtime_r(&now, &parts))};
}

}  // namespace

std::string summary_section(const Summary& summary, const Histories& training, const Histories& evaluation) {
  std::string html =
      text(R"(<header class="{0}"><div class="title"><h1>{1}</h1><span class="state">{0}</span>)"
           R"(<small>Tessera, {2}</small></div><div class="bar"><div style="width:{3:.1f}%"></div></div></header>)",
           to_string(summary.state), escaped(summary.name), local_time(),
           100.0 * summary.step / std::max<int64_t>(summary.total_steps, 1));
  if (!summary.error.empty()) html += text(R"(<p class="card error failed">{}</p>)", escaped(summary.error, 2000));
  html += R"(<dl class="facts">)";
  for (const auto& [heading, line] : summary.facts) html += text("<dt>{}</dt><dd>{}</dd>", heading, escaped(line, 500));
  html += text("</dl>\n<section class=\"tiles\">{}</section>\n", tiles(summary, training, evaluation));
  return evaluation.size() > most_tiles ? html + table(evaluation) : html;
}

std::string chart_sections(const Histories& training, const Histories& evaluation, int64_t step) {
  const Axis steps{.label = "step", .spans = {0, static_cast<double>(step)}};
  std::vector<Plot> learning;
  std::map<std::string, size_t> colours{{"train", 0}};  // a set has the same one in every chart
  const auto add = [&](const std::string& title, Curve curve) {
    curve.colour = colours.try_emplace(curve.name, colours.size()).first->second;
    auto plot = std::ranges::find(learning, title, &Plot::title);
    if (plot == learning.end()) plot = learning.insert(title == "loss" ? learning.begin() : plot, {title, steps});
    plot->curves.push_back(std::move(curve));
  };
  for (const auto& [name, history] : training) {
    const bool of_the_loop = name == "epoch" || std::ranges::find(gauges, name, &Gauge::name) != std::end(gauges);
    if (!of_the_loop) add(name, history.curve("train"));
  }
  for (const auto& [name, history] : evaluation) {
    const auto [set, metric] = split_name(name);
    add(metric, history.curve(set));
  }
  // What was only evaluated, and only once, stands at the top and makes no line.
  std::erase_if(learning, [&](const Plot& plot) {
    return !training.contains(plot.title) &&
           std::ranges::all_of(plot.curves, [](const Curve& curve) { return curve.x.size() < 2; });
  });

  std::string pace;
  for (const Gauge& gauge : gauges) {
    if (!training.contains(gauge.name)) continue;
    pace += chart_element(
        {gauge.title, steps, {.spans = {0, gauge.least_top}}, {training.at(gauge.name).curve("", gauge.factor)}});
  }
  return section("Learning", "", "charts", charts_within(learning, chart_bytes)) +
         section("Rate and speed", "", "charts", pace);
}

std::string figure_section(const Figures& figures, int64_t step) {
  std::string html = charts_within(figures.plots, plot_bytes);
  const size_t share = picture_bytes / std::max<size_t>(figures.pictures.size() + figures.lineups.size(), 1);
  for (const Lineup& lineup : figures.lineups) html += lineup_element(lineup, share);
  for (const Table& listed : figures.tables) html += table_element(listed, table_bytes / figures.tables.size());
  for (const Picture& picture : figures.pictures) {
    html +=
        text("<figure class=\"card\"><figcaption><h3>{}</h3></figcaption><p class=\"note\">{}</p>{}</figure>\n",
             escaped(picture.name), escaped(picture.caption, 500), image_element(picture.image, picture.name, share));
  }
  return section("Evaluation", "at step " + grouped(step), "figures", html);
}

std::string sample_section(const Dataset& training, uint64_t seed) {
  if (!has_images(training)) return "";
  const Shape shape = training.layout().shape;
  const Permutation order(training.size(), {seed, purpose("report")});
  std::string html;
  for (int64_t place = 0; place < std::min(training.size(), most_samples); ++place) {
    const int64_t index = order[place];
    Image image(shape[1], shape[2], shape[0]);
    RandomStream random = seed_worker(seed, index);  // as in the first epoch
    try {
      const int64_t label = read_checked(training, index, random, image.pixels);
      const std::string name = label == Dataset::no_label ? "no class" : training.class_name(label);
      html += text("<figure>{}<figcaption><bdi>{}</bdi></figcaption></figure>\n",
                   image_element(std::move(image), "", sample_bytes / most_samples), escaped(name, 80));
    } catch (const std::exception&) {
      continue;  // it is the loader's to complain of, once training needs it
    }
  }
  return section("Training samples", "augmented, as the network gets them", "samples card", html);
}

std::string config_section(std::string_view yaml) {
  std::string html;
  std::istringstream lines{std::string(yaml)};
  bool nested = false;
  for (std::string line; std::getline(lines, line);) {
    if (html.size() > config_bytes) {
      html += "… config.yaml has the rest";
      break;
    }
    // Each section is a block, which stays in one column.
    const bool was_nested = std::exchange(nested, line.starts_with(' '));
    if (!nested && (was_nested || line.ends_with(':'))) html += "</div><div>";
    const size_t value = line.find(':') + 1;
    html += text("<b>{}</b>{}\n", escaped(line.substr(0, value)), escaped(line.substr(value), 1000));
  }
  return section("Config", "with every default", "card", text("<pre><div>{}</div></pre>", html));
}

std::string page(const Summary& summary, std::string_view sections) {
  const std::string refresh = text(R"(<meta http-equiv="refresh" content="{}">)", refresh_seconds);
  return text(R"(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
{}<title>{} · Tessera</title>
<style>{}</style>
</head>
<body>
{}</body>
</html>
)",
              summary.state == State::running ? refresh : "", escaped(summary.name), style_sheet, sections);
}

}  // namespace tessera::report
