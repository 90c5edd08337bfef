#include <algorithm>
#include <sstream>

#include <tessera/train/config/reference.h>
#include <tessera/train/config/spelling.h>
#include <tessera/train/config/yaml.h>
#include <tessera/train/files/charsets.h>

namespace tessera::config {
namespace {

constexpr char table_head[] = "\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n";

std::string default_of(const Key& key) {
  if (key.is_required) return "required";
  if (key.is_section) return "";
  const Node value = key.write();
  return value.is_null() ? "none" : text("`{}`", to_yaml(value));
}

std::string row(const Key& key) {
  const std::string limits = to_string(key.limits);
  return text("| `{}`{} | {}{}{} | {} | {} |\n", key.name, key.is_operational ? " †" : "", key.type,
              limits.empty() ? "" : ", ", limits, default_of(key), key.help);
}

std::string table(const Section& section) {
  std::string rows;
  if (const Selection* selection = section.selection()) {
    rows = text("| `{}` | text, {} | {} | Each type adds the keys listed under it. |\n", type_key,
                section.type_limits(), selection->type.empty() ? "required" : text("`{}`", selection->type));
  }
  for (const Key& key : section.keys()) rows += row(key);
  return rows.empty() ? "" : table_head + rows;
}

class Page {
 public:
  /// The section's table, then its types' and its nested sections'.
  void add(const Section& section, const std::string& path) {
    const std::string keys = table(section);
    if (const auto same = std::ranges::find(listed_, keys, &Listed::keys); same != listed_.end()) {
      if (same->path != path) markdown_ += text("\n## `{}`\n\nThe same keys as `{}`.\n", path, same->path);
      return;
    }
    listed_.push_back({keys, path});
    markdown_ += text("\n## {}\n{}", path.empty() ? "Top level" : text("`{}`", path), keys);
    for (const ComponentType& type : section.types()) {
      visit_keys(type, [&](const Section& own) {
        markdown_ += text("\n### Type `{}`\n\n{}\n{}", type.name, type.help, table(own));
      });
    }
    for (const ComponentType& type : section.types()) {
      visit_keys(type, [&](const Section& own) { add_nested(own, path); });
    }
    add_nested(section, path);
  }

  const std::string& markdown() const { return markdown_; }

 private:
  struct Listed {
    std::string keys;
    std::string path;
  };

  void add_nested(const Section& section, const std::string& path) {
    for (const Key& key : section.keys()) {
      if (!key.visit_example) continue;
      key.visit_example([&](const Section& inner) { add(inner, path.empty() ? key.name : path + "." + key.name); });
    }
  }

  std::string markdown_;
  std::vector<Listed> listed_;
};

}  // namespace

std::string reference_tables(const Section& root) {
  Page page;
  page.add(root, "");
  return page.markdown();
}

std::string filter_reference(const std::string& page, std::span<const std::string> terms) {
  if (terms.empty()) return page;
  const auto quoted = [](const std::string& line) {
    const size_t start = line.find('`') + 1;
    return start == 0 ? "" : line.substr(start, line.find('`', start) - start);
  };
  std::string found;
  std::string path;
  std::string type;
  std::string heading;  // until a row has needed it
  std::istringstream lines(page);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("## ")) {
      path = quoted(line);
      type.clear();
      heading = line;
    } else if (line.starts_with("### ")) {
      type = quoted(line);
      heading = text("## `{}` of type `{}`", path, type);
    } else if (line.starts_with("| `")) {
      const std::string searched = lowercase(text("{}.{} {} {}", path, quoted(line), type, line));
      const auto occurs = [&](const std::string& term) { return searched.find(lowercase(term)) != std::string::npos; };
      if (!std::ranges::all_of(terms, occurs)) continue;
      if (!heading.empty()) found += text("\n{}\n{}", std::exchange(heading, ""), table_head);
      found += line + '\n';
    }
  }
  require<InputError>(!found.empty(), "no config key mentions {}. Without a word, all keys are listed.",
                      join({terms.begin(), terms.end()}));
  return found.substr(1);
}

}  // namespace tessera::config
