#include <cstdlib>

#include <tessera/train/config/load.h>
#include <tessera/train/config/recipe.h>
#include <tessera/train/config/reference.h>
#include <tessera/train/config/yaml.h>

#include "support/support.h"

namespace tessera::config {
namespace {

using test::throws;

struct Circle {
  double radius = 1;
};

struct Square {
  int64_t side = 2;
};

struct Timing {
  Interval every{.steps = 10};
  Bytes cache;
};

enum class Colour { red, green };

struct Options {
  int64_t count = 3;
  double rate = 0.5;
  bool fast = false;
  std::string title = "plain";
  Colour colour = Colour::red;
  Path path;
  std::vector<double> weights{1, 2};
  std::array<int64_t, 2> size{4, 4};
  std::optional<int64_t> limit;
  Timing timing;
  std::vector<Timing> phases;
  Component<double()> figure{{.type = "circle"}};
};

void describe(Section& section, Circle& circle) { section.key("radius", circle.radius, "Half its width.").above(0); }
void describe(Section& section, Square& square) { section.key("side", square.side, "Its width.").required(); }

void describe(Section& section, Timing& timing) {
  section.key("every", timing.every, "How often.");
  section.key("cache", timing.cache, "How much.").operational();
}

const Catalog<double()>& figures() {
  static const auto catalog = [] {
    Catalog<double()> all;
    all.add<Circle>("circle", "Round.", [](const Circle& circle) { return 2 * circle.radius; });
    all.add<Square>("square", "Angular.", [](const Square& square) { return square.side; });
    return all;
  }();
  return catalog;
}

void describe(Section& section, Options& options) {
  section.key("count", options.count, "How many.").at_least(1);
  section.key("rate", options.rate, "How fast.").at_least(0).below(1);
  section.key("fast", options.fast, "Whether.");
  section.key("title", options.title, "What.");
  section.choice("colour", options.colour, {{"red", Colour::red}, {"green", Colour::green}}, "Which.");
  section.key("path", options.path, "Where.").operational();
  section.key("weights", options.weights, "How heavy.").at_least(0);
  section.key("size", options.size, "How large.");
  section.key("limit", options.limit, "How far.");
  section.key("timing", options.timing, "When.");
  section.key("phases", options.phases, "When else.");
  section.key("figure", options.figure, "Its form.", figures());
}

class Config : public ::testing::Test {
 protected:
  Options parse(std::string_view yaml, const std::vector<std::string>& overrides = {}) const {
    Options options;
    read(load(folder_.write("main.yaml", yaml), overrides), options);
    return options;
  }

  ::testing::AssertionResult refused(std::string_view yaml, const std::string& message,
                                     const std::vector<std::string>& overrides = {}) const {
    return throws<InputError>([&] { parse(yaml, overrides); }, message);
  }

  test::TemporaryFolder folder_;
};

TEST_F(Config, KeepsDefaultsForWhatIsLeftOut) {
  const Options options = parse("# nothing\n");
  EXPECT_EQ(options.count, 3);
  EXPECT_EQ(options.timing.every.steps, 10);
  EXPECT_FALSE(options.limit);
  EXPECT_EQ(options.figure(), 2);
}

TEST_F(Config, ReadsEachKindOfValue) {
  const Options options = parse(R"(
count: 1_000_000
rate: 1e-3
fast: Yes
title: 00123
colour: green
weights: 7
size: [2, 1e3]
limit: 5
timing: {every: 1.5m, cache: 2 GiB}
phases:
  - every: 20
  - {cache: 500MB}
figure: {type: square, side: 9}
)");
  EXPECT_EQ(options.count, 1'000'000);
  EXPECT_EQ(options.rate, 1e-3);
  EXPECT_TRUE(options.fast);
  EXPECT_EQ(options.title, "00123");
  EXPECT_EQ(options.colour, Colour::green);
  EXPECT_EQ(options.weights, std::vector<double>{7});
  EXPECT_EQ(options.size, (std::array<int64_t, 2>{2, 1000}));
  EXPECT_EQ(options.limit, 5);
  EXPECT_EQ(options.timing.every.seconds, 90);
  EXPECT_EQ(options.timing.every.steps, 0);
  EXPECT_EQ(options.timing.cache.count, int64_t{2} << 30);
  ASSERT_EQ(options.phases.size(), 2);
  EXPECT_EQ(options.phases[0].every.steps, 20);
  EXPECT_EQ(options.phases[1].cache.count, 500'000'000);
  EXPECT_EQ(options.figure(), 9);
}

TEST_F(Config, TakesFilesAsEditorsSaveThem) {
  EXPECT_EQ(parse("\xEF\xBB\xBF"
                  "count: 5\r\ntiming:\r\n  every: 7\r\n")
                .timing.every.steps,
            7);
  EXPECT_EQ(parse("rate: 0\rcount: 5\r").count, 5);
  EXPECT_EQ(parse("---\ncount:\t5\t# five\n\t\n...\n").count, 5);
  std::string utf16 = "\xFF\xFE";
  for (const char letter : std::string("title: caf\xE9\r\n")) utf16 += {letter, '\0'};
  EXPECT_EQ(parse(utf16).title, "café");
}

TEST_F(Config, FollowsAnchorsAndMergeKeys) {
  const Options options = parse("timing: &usual {every: 5, cache: 1kB}\nphases: [*usual, {every: 6, <<: *usual}]");
  ASSERT_EQ(options.phases.size(), 2);
  EXPECT_EQ(options.phases[0].every.steps, 5);
  EXPECT_EQ(options.phases[1].every.steps, 6);
  EXPECT_EQ(options.phases[1].cache.count, 1000);
}

TEST_F(Config, NamesTheLineAndCauseOfEachFault) {
  const std::pair<std::string, std::string> faults[] = {
      {"count: 1\ntiming:\n  evrey: 2", "main.yaml:3: unknown key 'timing.evrey'. Did you mean 'timing.every'?"},
      {"every: 2", "main.yaml:1: unknown key 'every'. Did you mean 'timing.every'?"},
      {"timing: {every:0.5}", "unknown key 'timing.every:0.5'. Put a space after the colon."},
      {"timing: {zebra: 2}", "unknown key 'timing.zebra'. The keys here are every, cache."},
      {"timing.every: 2", "in a file, nest them"},
      {"\ncount: many", "main.yaml:2: count: needs an integer, but has 'many'"},
      {"count: 2.5", "count: needs an integer"},
      {"count: 10.000", "count: needs an integer"},
      {"count: 99999999999999999999", "count: needs an integer"},
      {"count:\nrate: 0", "main.yaml:1: count: needs an integer, but has nothing"},
      {"count: [1]", "count: needs an integer, but has a list"},
      {"count: 0", "main.yaml:1: count: is 0, but must be at least 1"},
      {"rate: 1", "rate: is 1, but must be in [0, 1)"},
      {"rate: nan", "rate: needs a number"},
      {"rate: 0,5", "rate: needs a number, but has '0,5'"},
      {"fast: 2", "fast: needs true or false"},
      {"colour: gren", "is 'gren', but must be one of red, green. Did you mean 'green'?"},
      {"weights:\n  - 1\n  - -2", "main.yaml:3: weights[1]: is -2, but must be at least 0"},
      {"size: [1, 2, 3]", "size: needs one value or a list of 2, but has 3"},
      {"timing: 4", "timing: needs a section of keys, but has '4'"},
      {"timing: {every: soon}", "timing.every: needs a number of steps, or a time"},
      {"timing: {cache: -1GiB}", "timing.cache: needs a size"},
      {"figure: cirle", "figure.type: is 'cirle', but must be one of circle, square. Did you mean 'circle'?"},
      {"figure: {side: 2}", "unknown key 'figure.side' for type 'circle'. It belongs to 'square'."},
      {"\nfigure: square", "main.yaml:2: missing key 'figure.side'. Its width."},
      {"timing:\n\tevery: 2", "main.yaml:2: the line is indented with a tab"},
      {"timing:\n\u00A0\u00A0every: 2", "main.yaml:2: the line has no-break spaces"},
      {"count:\u00A02\nrate: 0", "main.yaml:1: the line has no-break spaces"},
      {"```yaml\ncount: 2\n```", "main.yaml:1: the line is a Markdown fence"},
      {"count: 1\nrate: 0\ncount: 2", "main.yaml:3: the key 'count' is repeated; it is also on line 1"},
      {"count: 1\nweights: [1, 2\nrate: 0", "main.yaml:3: not valid YAML"},
      {"count: 1\n---\ncount: 2", "main.yaml:3: a second document"},
      {"path: !include other.yaml", "main.yaml:1: the tag '!include' is not supported"},
      {"- 1", "main.yaml: a config needs lines of the form 'key: value'"},
      {",", "main.yaml: not valid YAML"},
      {std::string("a\0b", 3), "main.yaml:1: not a text file"},
  };
  for (const auto& [yaml, message] : faults) EXPECT_TRUE(refused(yaml, message)) << yaml;
}

TEST_F(Config, RefusesWhatWouldExhaustIt) {
  EXPECT_TRUE(refused("count: " + std::string(5000, '[') + std::string(5000, ']'), "nested more than 32 deep"));
  EXPECT_TRUE(refused("count: &self [*self]", "the alias lies inside what it names"));
  EXPECT_TRUE(refused(std::string(2 << 20, '#'), "larger than the limit"));
  std::string doubling = "a0: &a0 [1, 1]\n";
  for (int i = 1; i < 28; ++i) doubling += text("a{0}: &a{0} [*a{1}, *a{1}]\n", i, i - 1);
  EXPECT_TRUE(refused(doubling, "aliases make the config too large"));
}

TEST_F(Config, LiesOverItsBase) {
  folder_.write("common/first.yaml", "count: 8\nrate: 0.1\ntiming: {every: 1, cache: 2}\nweights: [1, 2, 3]");
  folder_.write("common/second.yaml", "base: first.yaml\nrate: 0.2");
  const Options options = parse("base: common/second.yaml\ntiming: {every: 5}\nweights: [9]");
  EXPECT_EQ(options.count, 8);
  EXPECT_EQ(options.rate, 0.2);
  EXPECT_EQ(options.timing.every.steps, 5);
  EXPECT_EQ(options.timing.cache.count, 2);
  EXPECT_EQ(options.weights, std::vector<double>{9});

  folder_.write("wrong.yaml", "\n\ncount: 0");
  EXPECT_TRUE(refused("base: wrong.yaml", "wrong.yaml:3: count: is 0"));
  EXPECT_TRUE(refused("\nbase: absent.yaml", "main.yaml:2: base: cannot open the config"));
  EXPECT_TRUE(refused("base: main.yaml", "main.yaml:1: base: the base files form a loop"));
}

TEST_F(Config, TakesOverrides) {
  const Options options =
      parse("count: 2\nlimit: 4\ntiming: {cache: 8}",
            {"count=6", "count=7", "limit=null", "timing.every=2h", "weights=[3,4]", "title=a #b=c"});
  EXPECT_EQ(options.count, 7);
  EXPECT_FALSE(options.limit);
  EXPECT_EQ(options.timing.every.seconds, 7200);
  EXPECT_EQ(options.timing.cache.count, 8);
  EXPECT_EQ(options.weights, (std::vector<double>{3, 4}));
  EXPECT_EQ(options.title, "a #b=c");

  EXPECT_TRUE(refused("", "command line: unknown key 'timing.evry'. Did you mean", {"timing.evry=1"}));
  EXPECT_TRUE(refused("", "command line: weights[0]: needs a number", {"weights=[x]"}));
  EXPECT_TRUE(refused("", "command line: weights: not valid YAML", {"weights=[1"}));
  for (const char* malformed : {"count", "=1", "timing..every=1"}) {
    EXPECT_TRUE(refused("", "is not of the form key=value", {malformed}));
  }
}

TEST_F(Config, ASectionThatIsSetToNullStartsAfresh) {
  const Timing timing = parse("timing: {every: 1, cache: 8}", {"timing=null", "timing.every=2"}).timing;
  EXPECT_EQ(timing.every.steps, 2);
  EXPECT_EQ(timing.cache.count, 0);
}

TEST_F(Config, AnotherTypeStartsItsSectionAfresh) {
  EXPECT_EQ(parse("figure: {type: circle, radius: 4}", {"figure.side=5", "figure.type=square"}).figure(), 5);
  EXPECT_EQ(parse("figure: {type: circle, radius: 4}", {"figure.type=circle"}).figure(), 8);
  EXPECT_EQ(parse("figure: square", {"figure.side=6"}).figure(), 6);
}

TEST_F(Config, ExpandsVariablesAndTheHomeFolder) {
  setenv("TESSERA_TEST_COUNT", "12", 1);
  const Options options = parse("{count: ${env:TESSERA_TEST_COUNT}, title: a${env:TESSERA_TEST_COUNT}b}");
  EXPECT_EQ(options.count, 12);
  EXPECT_EQ(options.title, "a12b");
  EXPECT_TRUE(refused("\npath: ${env:TESSERA_UNSET}", ":2: path: the environment variable TESSERA_UNSET is not set"));
  EXPECT_TRUE(refused("path: ${HOME}/data", "a variable is written ${env:NAME}"));
  EXPECT_EQ(parse("path: ${env:TESSERA_UNSET}", {"path=here"}).path.path, "here");

  setenv("HOME", "/home/someone", /*overwrite=*/0);
  EXPECT_EQ(parse("path: ~/data").path.path, std::getenv("HOME") + std::string("/data"));
}

TEST_F(Config, APathKnowsItsPlace) {
  const Path path = parse("count: 1\npath: faces").path;
  EXPECT_TRUE(throws<InputError>([&] { path.place.fail("cannot open '{}'", path.path); },
                                 "main.yaml:2: path: cannot open 'faces'"));
}

TEST_F(Config, WhatIsWrittenReadsBackTheSame) {
  const Options options = parse(R"(
rate: 0.30000000000000004
title: "null"
path: "/a: b #c"
timing: {every: 90s, cache: 1.5GiB}
phases: [{every: 0.25s}]
figure: {type: square, side: 3}
)");
  const std::string written = to_yaml(write(options));
  const Options again = parse(written);
  EXPECT_EQ(to_yaml(write(again)), written);
  EXPECT_EQ(again.rate, 0.1 + 0.2);
  EXPECT_EQ(again.title, "null");
  EXPECT_EQ(again.path.path, "/a: b #c");
  EXPECT_EQ(again.timing.cache.count, 3 << 29);
  EXPECT_EQ(again.phases.at(0).every.seconds, 0.25);
  EXPECT_EQ(again.figure(), 3);
}

TEST_F(Config, TheRecipeIgnoresSpellingAndOperationalKeys) {
  const Recipe before = recipe_of(write(parse("rate: 0.001\npath: a\nphases: [{cache: 1}]")));
  EXPECT_TRUE(changes(before, recipe_of(write(parse("rate: 1e-3\ncount: 3\npath: b\nphases: [{cache: 2}]")))).empty());

  const auto changed = changes(before, recipe_of(write(parse("rate: 1e-3\nphases: [{}]\ntiming: {every: 4}"))));
  ASSERT_EQ(changed.size(), 1);
  EXPECT_EQ(changed[0].key, "timing.every");
  EXPECT_EQ(changed[0].before, "10");
  EXPECT_EQ(changed[0].after, "4");
}

TEST_F(Config, AKeyThatASavedRecipeLacksCountsAsItsDefault) {
  const auto differences = [&](const Recipe& saved, const std::string& yaml) {
    Node written = write(parse(yaml));
    Options defaults;
    note_defaults(written, Codec<Options>::bind(defaults));
    std::string all;
    for (const auto& [key, before, after] : changes_since(saved, written))
      all += text("{}: {} > {};", key, before, after);
    return all;
  };
  EXPECT_EQ(differences({}, "path: a"), "");
  EXPECT_EQ(differences({}, "count: 4\nlimit: 2"), "count: 3 > 4;limit: null > 2;");
  EXPECT_EQ(differences({}, "timing: {every: 4, cache: 1}"), "timing.every: 10 > 4;");
  EXPECT_EQ(differences({}, "figure: {radius: 2}"), "figure.radius: 1 > 2;");
  EXPECT_EQ(differences({}, "figure: {type: square, side: 5}"), "figure.type: circle > square;");
  EXPECT_EQ(differences({{"phases", "[{}]"}}, "phases: [{cache: 1}]"), "");
  EXPECT_TRUE(differences({{"phases", "[{}]"}}, "phases: [{every: 4}]").starts_with("phases: "));
}

TEST_F(Config, TheReferenceListsEachKeyOnce) {
  Options options;
  Section section;
  describe(section, options);
  const std::string page = reference_tables(section);
  for (const char* part : {"| `rate` | number, in [0, 1) | `0.5` | How fast. |", "| `cache` † | size | `0` |",
                           "| `side` | integer | required |", "one of circle, square | `circle` |",
                           "## `phases`\n\nThe same keys as `timing`."}) {
    EXPECT_NE(page.find(part), std::string::npos) << part << " is not in\n" << page;
  }
}

}  // namespace
}  // namespace tessera::config
