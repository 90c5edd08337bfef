#include <ranges>

#include <tessera/core/log.h>
#include <tessera/train/cli/arguments.h>
#include <tessera/train/cli/commands/builtin.h>
#include <tessera/train/files/charsets.h>
#include <tessera/train/files/file.h>
#include <tessera/train/files/rows.h>
#include <tessera/train/inference/audit/page.h>

namespace tessera {
namespace {

constexpr int64_t usual_page_rows = 48;

struct AuditArguments {
  RunArguments run;
  bool classes = false;
  bool duplicates = false;
  int64_t top = 0;
  std::string output;
};

void describe(CommandLine& line, AuditArguments& arguments) {
  describe(line, arguments.run);
  line.overrides(arguments.run.overrides);
  line.flag("--classes", arguments.classes, "List the pairs of classes that look like one");
  line.flag("--duplicates", arguments.duplicates, "List near-duplicate images in different classes");
  line.option("-k,--top", "N", arguments.top, text("Rows of each list. 0 is all, or {} on a page.", usual_page_rows));
  line.option("-o,--output", "FILE.html", arguments.output, "Show pictures on a page, in place of the CSV");
}

template <class Row>
void print_table(std::string lines, const std::vector<Row>& rows, int64_t top, const auto& line_of) {
  constexpr size_t piece_bytes = 1 << 16;
  for (const Row& row : rows | std::views::take(top > 0 ? top : std::ssize(rows))) {
    lines += line_of(row);
    if (lines.size() >= piece_bytes) print_result(std::exchange(lines, ""));
  }
  print_result(lines);
}

void print_audit(const Audit& found, const AuditArguments& arguments) {
  const auto name = [&](int64_t label) { return csv_field(found.samples->class_name(label)); };
  const auto file = [&](int64_t sample) { return csv_field(found.name_of(sample)); };
  if (arguments.classes) {
    print_table("class,other_class,score\n", found.classes, arguments.top, [&](const Audit::Pair& pair) {
      return text("{},{},{:.6f}\n", name(pair.first), name(pair.second), pair.score);
    });
  } else if (arguments.duplicates) {
    print_table("file,label,other_file,other_label,score\n", found.duplicates, arguments.top,
                [&](const Audit::Pair& pair) {
                  return text("{},{},{},{},{:.6f}\n", file(pair.first), name(found.samples->label(pair.first)),
                              file(pair.second), name(found.samples->label(pair.second)), pair.score);
                });
  } else {
    print_table("file,label,label_score,best_class,best_score\n", found.labels, arguments.top,
                [&](const Audit::Verdict& one) {
                  return text("{},{},{:.6f},{},{:.6f}\n", file(one.sample), name(one.label), one.label_score,
                              name(one.best_class), one.best_score);
                });
  }
}

/// Opened before the work, which may take hours.
std::unique_ptr<DraftFile> draft_of_page(const std::filesystem::path& path) {
  const std::string ending = lowercase(path.extension().string());
  require<InputError>(ending == ".html" || ending == ".htm",
                      "the output is '{}', but must end in .html. The CSV goes to standard output.", path);
  try {
    require(!std::filesystem::is_directory(path), "'{}' is a folder", path);
    if (path.has_parent_path()) std::filesystem::create_directories(path.parent_path());
    return std::make_unique<DraftFile>(path);
  } catch (const std::filesystem::filesystem_error& fault) {
    fail<InputError>("cannot write '{}': {}", path, fault.code().message());
  } catch (const Error& fault) {
    throw InputError(fault.what());
  }
}

void run_audit(const AuditArguments& arguments, const Registry& registry) {
  require_one_process();
  const bool as_page = !arguments.output.empty();
  require<InputError>(arguments.top >= 0, "--top is {}, but cannot be negative", arguments.top);
  require<InputError>(!as_page || arguments.top <= most_audit_rows, "--top is {}, but a page shows at most {} rows",
                      arguments.top, most_audit_rows);
  require<InputError>(as_page || !arguments.classes || !arguments.duplicates,
                      "a CSV holds one list. Choose --classes or --duplicates, or show both with -o FILE.html.");
  const AuditOptions options{as_page || (!arguments.classes && !arguments.duplicates), arguments.classes,
                             arguments.duplicates};
  SavedRunOptions source = arguments.run.options();
  source.needs_class_rows = options.labels;
  const SavedRun run(arguments.run.path, source, registry);
  if (!as_page) return print_audit(audit(run, options), arguments);

  const std::unique_ptr<DraftFile> page = draft_of_page(arguments.output);
  page->write(audit_page(audit(run, options), options, text("{} at step {}", arguments.run.path, run.step()),
                         arguments.top > 0 ? arguments.top : usual_page_rows));
  page->sync();
  page->put_in_place();
  log_info("Wrote {}", arguments.output);
}

}  // namespace

Command audit_command(const Registry& registry) {
  return make_command<AuditArguments>(
      "audit", "Rank the training samples whose label the model doubts, as CSV.",
      [&](const AuditArguments& arguments) { run_audit(arguments, registry); }, "runs/products -o audit.html");
}

}  // namespace tessera
