// yaml-cpp's own tree keeps repeated keys silently and lets aliases form cycles, so ours is built from its events.
#include <algorithm>
#include <map>
#include <optional>
#include <sstream>

#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <tessera/train/config/yaml.h>
#include <tessera/train/files/text_file.h>

namespace tessera::config {
namespace {

/// Aliases of aliases multiply, so a short file can stand for an enormous tree. A node counts as its text plus 100.
constexpr int64_t max_weight = 10'000'000;

// In `{path: ${env:DATA}}` the inner braces would be YAML's own. Private-use characters stand in while it is parsed.
constexpr std::string_view hidden_open = "\uE000";
constexpr std::string_view hidden_close = "\uE001";

void replace_all(std::string& whole, std::string_view from, std::string_view to) {
  std::string replaced;
  size_t done = 0;
  for (size_t at = whole.find(from); at != std::string::npos; at = whole.find(from, done)) {
    replaced.append(whole, done, at - done).append(to);
    done = at + from.size();
  }
  whole = replaced.append(whole, done);
}

std::string hide_variables(const std::string& yaml) {
  std::string hidden;
  size_t done = 0;
  for (size_t at = yaml.find("${"); at != std::string::npos; at = yaml.find("${", done)) {
    const size_t end = yaml.find_first_of("}\n", at);
    if (end == std::string::npos) break;
    hidden.append(yaml, done, at + 1 - done).append(hidden_open).append(yaml, at + 2, end - at - 2);
    hidden.append(yaml[end] == '}' ? hidden_close : "\n");
    done = end + 1;
  }
  return hidden.append(yaml, done);
}

/// UTF-8 with plain line ends.
std::string decode(std::string bytes, const Place& origin) {
  const TextFile file = TextFile::from_bytes(origin.source, std::move(bytes));
  std::string yaml;
  for (LineReader lines(file); lines.next();) yaml.append(lines.line()).push_back('\n');
  return yaml;
}

Place at_line(const Place& origin, int line) { return {origin.source, origin.key.empty() ? line : 0, origin.key}; }

/// Slips of typing and pasting that yaml-cpp takes for part of a key, or reports obscurely.
void require_plain_lines(const std::string& yaml, const Place& origin) {
  std::istringstream lines(yaml);
  std::string line;
  for (int number = 1; std::getline(lines, line); ++number) {
    const size_t start = line.find_first_not_of(" \t");
    if (start == std::string::npos || line[start] == '#') continue;
    const Place place = at_line(origin, number);
    place.require(line.find('\t') > start, "the line is indented with a tab; YAML needs spaces");
    place.require(!line.substr(start).starts_with("\u00A0") && line.find(":\u00A0") >= line.find_first_of("#\"'"),
                  "the line has no-break spaces, as web pages do; YAML needs plain ones");
    place.require(!line.starts_with("```"), "the line is a Markdown fence, which is no part of YAML; remove it");
  }
}

class TreeBuilder : public YAML::EventHandler {
 public:
  explicit TreeBuilder(Place origin) : origin_(std::move(origin)), root_{.place = origin_} {}

  Node take() { return std::move(root_); }

  void OnDocumentStart(const YAML::Mark&) override {}
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { add({.place = place(mark)}, anchor); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& value) override {
    place(mark).require(tag.size() <= 1 || tag.starts_with("tag:yaml.org,2002:"), "the tag '{}' is not supported", tag);
    Node node{.kind = Node::Kind::scalar, .value = value, .place = place(mark)};
    replace_all(node.value, hidden_open, "{");
    replace_all(node.value, hidden_close, "}");
    add(std::move(node), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    place(mark).require(anchored_.contains(anchor), "the alias lies inside what it names");
    weigh(anchored_[anchor], std::ssize(open_), place(mark));
    add(anchored_[anchor], YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value) override {
    open(Node::Kind::list, mark, anchor);
  }
  void OnMapStart(const YAML::Mark& mark, const std::string&, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value) override {
    open(Node::Kind::map, mark, anchor);
  }
  void OnSequenceEnd() override { close(); }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Node node;
    YAML::anchor_t anchor;
    std::optional<Node> key;           // of a map, while its value is awaited
    std::map<std::string, int> lines;  // of a map's keys
    std::vector<Node> inherited;       // the entries that `<<` brings
  };

  Place place(const YAML::Mark& mark) const { return at_line(origin_, mark.line + 1); }

  static void require_depth(int64_t depth, const Place& place) {
    place.require(depth < max_nesting, "sections and lists are nested more than {} deep", max_nesting);
  }

  void weigh(const Node& node, int64_t depth, const Place& place) {
    weight_ += 100 + std::ssize(node.value) + std::ssize(node.name);
    place.require(weight_ <= max_weight, "anchors and aliases make the config too large");
    if (!node.children.empty()) require_depth(depth, place);
    for (const Node& child : node.children) weigh(child, depth + 1, place);
  }

  void open(Node::Kind kind, const YAML::Mark& mark, YAML::anchor_t anchor) {
    require_depth(std::ssize(open_), place(mark));
    open_.push_back({.node = {.kind = kind, .place = place(mark)}, .anchor = anchor});
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    for (Node& entry : done.inherited) {
      if (done.lines.emplace(entry.name, 0).second) done.node.children.push_back(std::move(entry));
    }
    add(std::move(done.node), done.anchor);
  }

  void add(Node node, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      weigh(node, std::ssize(open_), node.place);
      anchored_[anchor] = node;
    }
    if (open_.empty()) {
      if (node.is_null()) return;
      node.place.require(root_.is_null(), "a second document starts here, but a config has only one");
      root_ = std::move(node);
      root_.place = origin_;
    } else if (Open& parent = open_.back(); parent.node.kind == Node::Kind::list) {
      parent.node.children.push_back(std::move(node));
    } else if (!parent.key) {
      node.place.require(node.kind == Node::Kind::scalar, "a key must be a name, but this is {}", summary(node));
      const auto [first, fresh] = parent.lines.emplace(node.value, node.place.line);
      node.place.require(fresh, "the key {} is repeated{}", summary(node),
                         first->second > 0 ? text("; it is also on line {}", first->second) : "");
      parent.key = std::move(node);
    } else {
      node.name = parent.key->value;
      node.place = parent.key->place;
      parent.key.reset();
      if (node.name == "<<") return inherit(parent, node);
      parent.node.children.push_back(std::move(node));
    }
  }

  static void inherit(Open& map, const Node& source) {
    source.place.require(source.kind == Node::Kind::map || source.kind == Node::Kind::list,
                         "'<<' needs a section, but has {}", summary(source));
    for (const Node& child : source.children) {
      if (source.kind == Node::Kind::list) {
        inherit(map, child);
      } else {
        map.inherited.push_back(child);
      }
    }
  }

  Place origin_;
  Node root_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Node> anchored_;
  int64_t weight_ = 0;
};

void spell_keys(Node& node) {
  for (size_t i = 0; i < node.children.size(); ++i) {
    Node& child = node.children[i];
    child.place.key =
        node.kind == Node::Kind::map ? node.place.child(child.name).key : text("{}[{}]", node.place.key, i);
    spell_keys(child);
  }
}

void emit(YAML::Emitter& out, const Node& node) {
  if (node.is_null()) {
    out << YAML::Null;
  } else if (node.kind == Node::Kind::scalar) {
    out << node.value;
  } else if (node.kind == Node::Kind::list) {
    out << YAML::Flow << YAML::BeginSeq;
    for (const Node& item : node.children) emit(out, item);
    out << YAML::EndSeq;
  } else {
    out << YAML::BeginMap;
    for (const Node& entry : node.children) emit(out << YAML::Key << entry.name << YAML::Value, entry);
    out << YAML::EndMap;
  }
}

}  // namespace

Node parse_yaml(std::string bytes, const Place& origin) {
  const std::string yaml = hide_variables(decode(std::move(bytes), origin));
  require_plain_lines(yaml, origin);
  std::istringstream stream(yaml);
  TreeBuilder builder(origin);
  try {
    YAML::Parser parser(stream);
    // After a stray comma yaml-cpp reports empty documents without end.
    for (int documents = 0; parser.HandleNextDocument(builder); ++documents) {
      origin.require(documents < 8, "not valid YAML: there is a stray ',' or too many '---'");
    }
  } catch (const YAML::Exception& error) {
    at_line(origin, error.mark.line + 1).fail("not valid YAML: {}", error.msg);
  }
  Node root = builder.take();
  spell_keys(root);
  return root;
}

std::string to_yaml(const Node& node) {
  YAML::Emitter out;
  out.SetNullFormat(YAML::LowerNull);
  emit(out, node);
  return out.c_str();
}

}  // namespace tessera::config
