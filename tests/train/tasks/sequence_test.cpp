#include <algorithm>
#include <set>

#include <tessera/train/data/sets/sequences/lookup.h>
#include <tessera/train/data/sets/sequences/text.h>
#include <tessera/train/data/sets/sequences/tokens.h>

#include "train/support/small_run.h"

namespace tessera {
namespace {

using test::contains;
using test::failed;
using test::json_number;
using test::succeeded;
using test::Words;

TESSERA_DEVICE_SUITE(Sequences);

/// Each sample as its words and then its class.
std::vector<Words> samples_of(const Dataset& set) {
  std::vector<Words> samples;
  std::vector<int64_t> tokens(set.layout().shape[0]);
  for (int64_t index = 0; index < set.size(); ++index) {
    RandomStream random(RandomKey{});
    const int64_t label = set.read(index, random, {reinterpret_cast<uint8_t*>(tokens.data()), 8 * tokens.size()});
    const auto end = std::ranges::find(tokens, end_token);
    EXPECT_EQ(tokens[0], begin_token);
    EXPECT_EQ(std::count(end, tokens.end(), padding_token), tokens.end() - end - 1);
    Words& words = samples.emplace_back();
    std::for_each(tokens.begin() + 1, end, [&](int64_t token) { words.push_back(set.vocabulary()[token]); });
    words.push_back(set.class_name(label));
  }
  return samples;
}

TEST(Lookup, ComposesBijections) {
  std::map<Words, std::string> tables;
  std::set<Words> images;
  for (const Words& one : samples_of(*open_lookup({.depths = {1}}, {}))) {
    tables[{one[0], one[1]}] = one[2];
    images.insert({one[1], one[2]});
  }
  ASSERT_EQ(tables.size(), 72);
  EXPECT_EQ(images.size(), 72);

  LookupOptions options{.depths = {2, 3, 30}, .per_depth = 700};
  const std::vector<Words> forward = samples_of(*open_lookup(options, {.training = false}));
  options.direction = LookupDirection::backward;
  std::vector<Words> backward = samples_of(*open_lookup(options, {.training = false}));
  EXPECT_EQ(std::set(forward.begin(), forward.end()).size(), 648 + 700 + 700);
  for (const Words& one : forward) {
    std::string symbol = one[0];
    for (size_t step = 1; step + 1 < one.size(); ++step) symbol = tables.at({symbol, one[step]});
    ASSERT_EQ(symbol, one.back());
  }
  for (Words& one : backward) std::reverse(one.begin(), one.end() - 1);
  EXPECT_EQ(backward, forward);
  EXPECT_EQ(open_lookup({}, {})->size(), 53'704);
}

TEST(TextSets, ReadEachWayOfSavingAlike) {
  const test::TemporaryFolder folder;
  const std::vector<Words> expected{{"a", "café", "007"}, {"say", "\"a\"", "twice", "7"}};
  const auto open = [&](const std::string& bytes) { return open_text({{folder.write("set.tsv", bytes)}}, {}); };
  const std::string plain = "a café\t007\nsay \"a\" twice\t7\n";
  for (const std::string& bytes :
       {plain, std::string("Commands\t\t\n\nid\tlabel\ttext\n1\t007\ta\u00A0café\n2\t7\tsay \"a\" twice\n"),
        std::string("\xEF\xBB\xBFText\tLabel\r\na café\t007\r\n\t\r\nsay \"a\" twice\t7"),
        std::string("\n a  caf\xE9 \t 007\t\t\rsay \"a\" twice\t7\r\r"),
        std::string("\"a café\"\t\"007\"\n\"say \"\"a\"\" twice\"\t\"7\"\n")}) {
    EXPECT_EQ(samples_of(*open(bytes)), expected) << bytes;
    EXPECT_EQ(open(bytes)->fingerprint(), open(plain)->fingerprint());
  }
  EXPECT_NE(open("a b\tx\nc\ty\n")->fingerprint(), open("a\tx\nb c\ty\n")->fingerprint());

  const std::vector<std::pair<std::string, std::string>> faults{
      {"a\tx\nb,y\n", "set.tsv:2: needs tokens, a tab and a label"},
      {"a\tb\tx\n", "set.tsv:1: has more than 2 columns"},
      {"a\tx\nb\t\n", "set.tsv:2: has no label"},
      {"\tx\n", "set.tsv:1: has no tokens"},
      {"a b\nc\tx\n", "set.tsv:1: needs tokens"},
      {"\n", "has no lines"},
  };
  for (const auto& [bytes, message] : faults) EXPECT_TRUE(test::throws<InputError>([&] { open(bytes); }, message));
}

/// A small router, on whatever data the overrides name.
class SequenceRun : public test::SmallRun {
 public:
  explicit SequenceRun(Device device = Device::cpu()) : SmallRun(device) {
    scratch().write(config(), text(R"(task: sequence
data:
  train: {{type: lookup, depths: [1, 2], symbols: 4, functions: 4}}
  batch_size: 40
model: {{type: router, layers: 3, width: 48, hidden: 64, dropout: 0.1}}
optimizer: {{type: adamw, lr: 2e-3}}
train: {{steps: 8, clip_norm: 5}}
device: {}
output: {}
)",
                                   device.is_cuda() ? "cuda" : "cpu", output()));
  }
};

TEST_P(Sequences, ASmallLookupIsLearned) {
  const SequenceRun run(device());
  const test::Outcome trained = run.train({"train.steps=500", "model={dropout: 0, key_dropout: 0, gate_drop: 0}",
                                           "data.eval={seen: {type: lookup, depths: 2, symbols: 4, functions: 4}, "
                                           "longer: {type: lookup, depths: 3, symbols: 4, functions: 4}}"});
  ASSERT_TRUE(succeeded(trained));
  EXPECT_GT(json_number(trained.output, "seen/top1"), 0.95);
  EXPECT_EQ(run.eval().output, trained.output);
}

TEST_P(Sequences, ResumeToTheSameBits) {
  const SequenceRun whole(device());
  const SequenceRun halves(device());
  ASSERT_TRUE(succeeded(whole.train()));
  ASSERT_TRUE(succeeded(halves.train({"train.stop_at=5"})));
  ASSERT_TRUE(succeeded(halves.train()));
  EXPECT_EQ(test::read_file(halves.checkpoint(8) / "model.safetensors"),
            test::read_file(whole.checkpoint(8) / "model.safetensors"));
}

TEST(SequenceTask, ARunOnTextKeepsItsVocabulary) {
  const SequenceRun run;
  const auto set = [&](const std::string& key, const std::string& lines) {
    return text("{}={{type: text, path: {}}}", key, run.scratch().write(key + ".tsv", lines));
  };
  const std::string training = set("data.train", "good\tyes\nbad\tno\nvery good\tyes\nvery very bad\tno\n");
  ASSERT_TRUE(succeeded(run.train({training, "data.batch_size=4", "train.steps=60"})));
  EXPECT_TRUE(contains(test::read_file(run.checkpoint(60) / "vocabulary.txt"), "<end token>\nbad\ngood\nvery\n"));
  EXPECT_TRUE(failed(
      run.train({set("data.train", "fine\tyes\nbad\tno\nso fine\tyes\n"), "data.batch_size=2",
                 "output=" + (run.scratch().path() / "next").string(), "train.init_from=" + run.output().string()}),
      2, "its vocabulary is not that of"));

  // Here "good" has the number that "bad" had, and "yes" that of "no".
  EXPECT_EQ(json_number(run.eval({set("data.eval", "very good\tyes\ngood\tyes\n")}).output, "top1"), 1);
  EXPECT_TRUE(contains(run.eval({set("data.eval", "a b c d bad\tno\n")}).log, "4 of its 5, such as 'a'"));
  EXPECT_TRUE(failed(run.eval({set("data.eval", "good\tmaybe\n")}), 2, "also has 'maybe'"));
  EXPECT_TRUE(failed(run.eval({set("data.eval", "a b c\tno\n"), "data.eval.max_tokens=2"}), 2, ":1: has 3 tokens"));
}

TEST(SequenceTask, RefusesPartsThatDoNotFit) {
  const SequenceRun run;
  EXPECT_TRUE(failed(run.train({"data.train.type=synthetic"}), 2, "the sequence task needs tokens"));
  EXPECT_TRUE(failed(run.train({"data.eval=synthetic"}), 2, "the sequence task needs tokens"));
  EXPECT_TRUE(failed(run.train({"eval.best=top1"}), 2, "there is no data.eval to measure it on"));
  EXPECT_TRUE(failed(run.train({"task=classify"}), 2, "needs task: sequence"));
  EXPECT_TRUE(failed(run.train({"model.heads=5"}), 2, "does not divide model.width"));
}

}  // namespace
}  // namespace tessera
