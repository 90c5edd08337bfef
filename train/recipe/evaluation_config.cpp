#include <algorithm>
#include <cctype>

#include <tessera/train/config/section.h>
#include <tessera/train/recipe/evaluation_config.h>

namespace tessera {
namespace {

using config::Node;

constexpr char split_key[] = "split";
constexpr char gallery_key[] = "gallery";

/// The ways to write `data.eval`.
enum class Form { unknown, typed, split, named };

bool is_set(const Node& node) { return node.find(config::type_key) != nullptr || node.find(split_key) != nullptr; }

/// Whether `name` is a key of the type that `section` selects, which may well hold a set in its turn.
bool belongs_to_type(const std::string& name, const Node& section, const Registry& registry) {
  const Node* selected = section.find(config::type_key);
  for (const config::ComponentType& type : registry.datasets.types()) {
    if (selected == nullptr || type.name != selected->value) continue;
    return config::has_key(type, name);
  }
  return false;
}

/// An override is merged into what a file says. If it has another form it takes that one's place, as a new `type` does.
Node in_latest_form(Node node, const Registry& registry) {
  Form form = Form::unknown;
  std::string source;
  bool replaces = false;
  for (const Node& entry : node.children) {
    Form own = entry.name == config::type_key ? Form::typed : entry.name == split_key ? Form::split : Form::unknown;
    const bool is_gallery = entry.name == gallery_key && is_set(node);
    if (is_set(entry) && !is_gallery && !belongs_to_type(entry.name, node, registry)) own = Form::named;
    if (own == Form::unknown || own == form) continue;
    replaces = form != Form::unknown && entry.place.source != source;
    form = own;
    source = entry.place.source;
  }
  if (replaces) std::erase_if(node.children, [&](const Node& entry) { return entry.place.source != source; });
  return node;
}

bool names_sets(const Node& node) {
  const auto could_be_set = [](const Node& entry) { return entry.is_null() || entry.kind == Node::Kind::map; };
  return node.kind == Node::Kind::map && !is_set(node) && !node.children.empty() &&
         (std::ranges::any_of(node.children, is_set) || std::ranges::all_of(node.children, could_be_set));
}

config::Section keys_of(EvaluationSetConfig& set, const Registry& registry) {
  config::Section section;
  section.locate(set.place);
  if (set.split) {
    section.key(split_key, set.split->share, "In place of a `type`: the share of `data.train` that is held out.")
        .above(0)
        .below(1)
        .locate(set.split->place);
    section.choice("split_by", set.split->by, {{"sample", SplitBy::samples}, {"class", SplitBy::classes}},
                   "Whether `split` takes its share of each class, or takes whole classes.");
  } else {
    section.type(set.open, registry.datasets);
  }
  section.key("metrics", set.metrics, "What is measured on this set, in place of `eval.metrics`.")
      .locate(set.metrics_place);
  section.key(gallery_key, set.gallery, "A set that this one searches for retrieval, in place of itself.",
              registry.datasets);
  return section;
}

EvaluationSetConfig read_set(const Node& node, const std::string& name, const Registry& registry) {
  const auto is_plain = [](unsigned char letter) {
    return std::isalnum(letter) != 0 || letter == '_' || letter == '-';
  };
  node.place.require(std::ranges::all_of(name, is_plain), "a set's name may have only letters, digits, '_' and '-'");
  EvaluationSetConfig set{.name = name};
  if (const Node* split = node.find(split_key)) {
    split->place.require(node.find(config::type_key) == nullptr,
                         "holds out part of data.train, so the set cannot have a type too. Remove one of the two.");
    set.split.emplace();
  }
  keys_of(set, registry).read(node);
  return set;
}

}  // namespace

template <>
struct config::Codec<std::vector<EvaluationSetConfig>> {
  static void read(const Node& merged, const Limits&, std::vector<EvaluationSetConfig>& sets,
                   const Registry& registry) {
    const Node node = in_latest_form(merged, registry);
    sets.clear();
    if (names_sets(node)) {
      for (const Node& entry : node.children) {
        if (!entry.is_null()) sets.push_back(read_set(entry, entry.name, registry));
      }
    } else if (!node.is_null()) {
      sets.push_back(read_set(node, "", registry));
    }
  }

  static Node write(std::vector<EvaluationSetConfig>& sets, const Registry& registry) {
    Node named{.kind = sets.empty() ? Node::Kind::null : Node::Kind::map};
    for (EvaluationSetConfig& set : sets) {
      Node written = keys_of(set, registry).write();
      if (set.name.empty()) return written;
      written.name = set.name;
      named.children.push_back(std::move(written));
    }
    return named;
  }

  static void annotate(Key& key, const Registry& registry) {
    key.type = "section";
    key.visit_example = [&registry](const std::function<void(const Section&)>& visitor) {
      EvaluationSetConfig example{.split = SplitOptions{}};  // the types are listed under data.train
      visitor(keys_of(example, registry));
    };
  }
};

void describe_evaluation_sets(config::Section& data, std::vector<EvaluationSetConfig>& sets, const Registry& registry) {
  data.key("eval", sets,
           "The set to evaluate on, or several under names of your choice. Each has the keys of `data.train` or a "
           "`split`.",
           registry)
      .operational();
}

}  // namespace tessera
