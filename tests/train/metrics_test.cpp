// The expected figures are scikit-learn's, and the pickles Python's: see tests/golden/make_metrics.py.
#include <cmath>

#include <tessera/core/safetensors.h>
#include <tessera/ops/shape/shape.h>
#include <tessera/train/data/pairs/formats.h>
#include <tessera/train/metrics/retrieval.h>

#include "support/support.h"

namespace tessera {
namespace {

using namespace std::string_literals;
using test::close;
using test::doubles;
using test::throws;

const TensorMap& golden() {
  static const TensorMap all = load_safetensors(test::source_path("tests/golden/metrics.safetensors"));
  return all;
}

/// The tensors named "KIND/CASE/KEY", by case and key.
std::map<std::string, TensorMap> cases_of(const std::string& kind) {
  std::map<std::string, TensorMap> cases;
  for (const auto& [name, tensor] : golden()) {
    const size_t slash = name.rfind('/');
    if (name.starts_with(kind + '/')) cases[name.substr(0, slash)][name.substr(slash + 1)] = tensor;
  }
  return cases;
}

TESSERA_DEVICE_SUITE(Judging);

TEST_P(Judging, VerificationMatchesScikitLearn) {
  const auto cases = cases_of("verification");
  ASSERT_EQ(cases.size(), 3);
  for (const auto& [name, expected] : cases) {
    SCOPED_TRACE(name);
    const std::vector<int64_t> same = expected.at("same").to_vector<int64_t>();
    std::vector<ScoredPair> scored;
    if (expected.contains("embeddings")) {
      const std::vector<int64_t> ends = expected.at("pairs").to_vector<int64_t>();
      std::vector<ImagePair> pairs(same.size());
      for (size_t i = 0; i < same.size(); ++i) pairs[i] = {ends[2 * i], ends[2 * i + 1], same[i] == 1};
      scored = score_pairs(expected.at("embeddings").to(device()), pairs);
    } else {
      for (const double distance : expected.at("distances").to_vector<double>()) {
        scored.push_back({distance, same[scored.size()] == 1});
      }
    }
    const auto [mean, deviation, threshold] = fold_accuracy(scored);
    EXPECT_TRUE(close(doubles({mean, deviation, threshold}), expected.at("accuracy"), 1e-14));

    const std::vector<RocPoint> curve = roc_curve(scored);
    std::vector<double> points;
    for (const auto [far, tar] : curve) points.insert(points.end(), {far, tar});
    EXPECT_TRUE(test::same(doubles(points, {std::ssize(curve), 2}), expected.at("roc")));
    EXPECT_NEAR(area_under(curve), expected.at("auc").item(), 1e-14);
    std::vector<double> tars = golden().at("fars").to_vector<double>();
    for (double& rate : tars) rate = tar_at_far(curve, rate);
    EXPECT_EQ(tars, expected.at("tars").to_vector<double>());
  }
}

TEST_P(Judging, RetrievalMatchesScikitLearnAtAnyBlockSize) {
  const auto cases = cases_of("retrieval");
  ASSERT_EQ(cases.size(), 6);
  for (const auto& [name, expected] : cases) {
    const std::vector<int64_t> counts = expected.at("counts").to_vector<int64_t>();
    const auto part = [&tensors = expected, this](int64_t begin, int64_t end) {
      return LabelledEmbeddings{slice(tensors.at("embeddings"), 0, begin, end).to(device()),
                                slice(tensors.at("labels"), 0, begin, end).to(device())};
    };
    for (const auto& [workspace, map] : {std::pair(1, true), {5000, false}, {5000, true}, {1 << 20, true}}) {
      SCOPED_TRACE(text("{} in {} bytes", name, workspace));
      int64_t blocks = 0;
      const RetrievalOptions options{.ks = golden().at("ks").to_vector<int64_t>(),
                                     .map = map,
                                     .workspace = workspace,
                                     .progress = [&](int64_t, int64_t) { ++blocks; }};
      const Retrieval found = counts[0] == 0 ? measure_retrieval(part(0, 150), options)
                                             : measure_retrieval(part(0, counts[0]), part(counts[0], 150), options);
      std::vector<double> recalls;
      recalls.reserve(found.recall.size());
      for (const auto& [k, recall] : found.recall) recalls.push_back(recall);
      EXPECT_EQ(recalls, expected.at("recall").to_vector<double>());
      EXPECT_NEAR(found.map, map ? expected.at("map").item() : 0, 1e-14);
      EXPECT_EQ(found.queries, counts[1]);
      EXPECT_EQ(found.left_out, counts[2]);
      const int64_t rows_that_fit = std::max<int64_t>(workspace / (4 * (150 - counts[0])), 1);
      EXPECT_EQ(blocks, (found.queries + rows_that_fit - 1) / rows_that_fit);
    }
  }
}

TEST(Retrieval, WithoutAMatchThereIsNoFigure) {
  const Retrieval found = measure_retrieval({ones({3, 2}), from_values<int64_t>({0, -1, -1})}, {.map = true});
  EXPECT_TRUE(std::isnan(found.recall.at(1)) && std::isnan(found.map));
  EXPECT_EQ(found.left_out, 3);
}

std::vector<std::string> images_of(const PairArchive& archive) {
  std::vector<std::string> images;
  for (const PickledBytes& image : archive.images) {
    const std::vector<uint8_t> bytes = image.read();
    images.emplace_back(bytes.begin(), bytes.end());
  }
  return images;
}

std::string letters_of(const Tensor& bytes) { return {bytes.data<uint8_t>(), bytes.data<uint8_t>() + bytes.numel()}; }

TEST(PairArchive, ReadsWhatPythonAndNumPyWrite) {
  const TensorMap pickles = cases_of("pickle").at("pickle");
  ASSERT_EQ(pickles.size(), 20);
  for (const auto& [name, tensor] : pickles) {
    SCOPED_TRACE(name);
    const std::string bytes = letters_of(tensor);
    const PairArchive archive = parse_pair_archive(bytes);
    EXPECT_EQ(images_of(archive), (std::vector{"\xff\xd8\x00\x41"s, std::string(300, 'B'), "\x80\xc3\xbf\n"s}));
    EXPECT_EQ(archive.pairs, (std::vector<ImagePair>{{0, 1, true}, {0, 2, false}, {2, 2, true}}));
  }
  const std::string python2 = "\x80\x02]q\x01(U\x02\xffpq\x02T\x01\0\0\0qq\x03\x65]q\x04\x88\x61\x86q\x05."s;
  EXPECT_EQ(images_of(parse_pair_archive(python2)), (std::vector{"\xffp"s, "q"s}));
}

TEST(PairArchive, RefusesAllElse) {
  const std::pair<std::string, std::string> faults[] = {
      {"(lp0\n.", "not a pickle of protocol 2 or later"},
      {"\x80\x02\x63math\nsqrt\nK\x04\x85R.",
       "expected the two lists (images, is_same), but found a call of 'math.sqrt'"},
      {"\x80\x02}.", "instruction 0x7d at byte 2"},
      {"\x80\x04\x8e\xff\xff\xff\xff\xff\xff\xff\xff.", "cut short after 12 bytes"},
      {"\x80\x02h\x07.", "a reference to nothing"},
      {"\x80\x02\x86.", "too few values"},
      {"\x80\x02](U\x01pe]\x88\x61\x86.", "1 images for 1 pairs"},
      {"\x80\x02](U\x01pU\x01qe]K\x02\x61\x86.", "other than 0 and 1"},
      {"\x80\x02]q\x01(h\x01h\x01\x65]\x88\x61\x86.", "expected an encoded image, but found a list"},  // itself
  };
  for (const auto& [bytes, message] : faults) {
    EXPECT_TRUE(throws<InputError>([&bytes = bytes] { parse_pair_archive(bytes); }, message));
  }
  const std::string whole = letters_of(golden().at("pickle/columns 2"));
  for (size_t size = 1; size < whole.size(); size += 7) {
    EXPECT_TRUE(throws<InputError>([&] { parse_pair_archive(whole.substr(0, size)); }, "cut short"));
  }
}

/// As "first second same; ...".
std::string read_pairs(const std::string& content) {
  const PairList list = parse_pair_list(TextFile::from_bytes("pairs.txt", content));
  std::string pairs;
  for (const auto& [first, second, same] : list.pairs) {
    pairs += text("{} {} {}; ", list.images[first].path, list.images[second].path, same);
  }
  return pairs;
}

TEST(PairList, ReadsListsAsPeopleSaveThem) {
  for (const char* content : {
           "a.jpg b/c.png 1\nb/c.png  a.jpg\t0",
           "\xEF\xBB\xBF# made by hand\r\n\r\na.jpg\tb/c.png\t1\r\nb/c.png\ta.jpg\t0\r\n",
           "1 a.jpg b/c.png\n0 b/c.png a.jpg\n",
           "first,second,same\na.jpg, b/c.png, True\n\"b/c.png\",a.jpg,False\n",
           "sep=;\nPairs for March;;\nfirst;second;same\na.jpg;b/c.png;1.0;\n;;\nb/c.png;a.jpg;0.0;\n",
       }) {
    EXPECT_EQ(read_pairs(content), "a.jpg b/c.png true; b/c.png a.jpg false; ") << content;
  }
  EXPECT_EQ(read_pairs("my a.jpg,my b.jpg,1"), "my a.jpg my b.jpg true; ");
  EXPECT_EQ(read_pairs("\"my a.jpg\" b,c.jpg 1"), "my a.jpg b,c.jpg true; ");
  for (const char* content :
       {"1\t1\nAl\t1\t12\nAl\t1\tBo\t1\n", "1\nAl 1 12\nAl 1 Bo 1", "name,i,j,\nAl,1,12,\nAl,1,Bo,1"}) {
    EXPECT_EQ(read_pairs(content), "Al/Al_0001.jpg Al/Al_0012.jpg true; Al/Al_0001.jpg Bo/Bo_0001.jpg false; ");
  }
}

TEST(PairList, NamesAFaultyLine) {
  const std::pair<std::string, std::string> faults[] = {
      {"a.jpg b.jpg 2\na.jpg b.jpg 1", "pairs.txt:1: expected 'path path 0|1', but found '2' in place of 0 or 1"},
      {"a.jpg,b.jpg,1\na.jpg,,1", "pairs.txt:2: expected 'path path 0|1', but found a field missing"},
      {"a.jpg b.jpg 1\n\nmy a.jpg b.jpg 1", "pairs.txt:3: expected 'path path 0|1', but found 4 fields"},
      {"1 1\nAl 1\nAl 1 Bo 1", "pairs.txt:2: expected 'name i j' or 'name i name j', but found 'Al 1'"},
      {"10 300\nAl 1 2\n", "pairs.txt: its first line promises 6000 pairs, but it has 1"},
      {"", "pairs.txt: it has no lines of"},
  };
  for (const auto& [content, message] : faults) {
    EXPECT_TRUE(throws<InputError>([&content = content] { read_pairs(content); }, message));
  }
}

}  // namespace
}  // namespace tessera
