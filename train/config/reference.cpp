#include <algorithm>

#include <tessera/train/config/reference.h>
#include <tessera/train/config/yaml.h>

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

}  // namespace tessera::config
