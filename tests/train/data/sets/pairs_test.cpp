// The pickles are Python's: see tests/golden/make_metrics.py.
#include <tessera/core/safetensors.h>
#include <tessera/train/data/sets/pairs/formats.h>

#include "support/support.h"

namespace tessera {
namespace {

using namespace std::string_literals;
using test::throws;

TensorMap golden_pickles() {
  TensorMap all = load_safetensors(test::source_path("tests/golden/metrics.safetensors"));
  std::erase_if(all, [](const auto& entry) { return !entry.first.starts_with("pickle/"); });
  return all;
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
  const TensorMap pickles = golden_pickles();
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
  const std::string whole = letters_of(golden_pickles().at("pickle/columns 2"));
  for (size_t size = 1; size < whole.size(); size += 7) {
    EXPECT_TRUE(throws<InputError>([&] { parse_pair_archive(whole.substr(0, size)); }, "cut short"));
  }
}

/// As "first second same; ...".
std::string read_pairs(const std::string& content, const ImageExists& exists = {}) {
  const PairList list = parse_pair_list(TextFile::from_bytes("pairs.txt", content), exists);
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
           "a.jpg;b/c.png;WAHR\n#later\nb/c.png;a.jpg;0,00;a note\n",
           "no,left,right\nyes,a.jpg,b/c.png\nno,b/c.png,a.jpg\n",
           "a.jpg b/c.png 1 0.93 Al\nb/c.png a.jpg 0 0.12 Bo\n",
           "n,left,right,fold,Same\n0,a.jpg,b/c.png,0,TRUE\n1,b/c.png,a.jpg,1,FALSE\n",
           "a.jpg 1\r\nb/c.png 1\r\n# others\r\nb/c.png 0\r\na.jpg 0\r\n",
           "image,flag\na.jpg,7\nb/c.png,7\nb/c.png,0\na.jpg,0\n",
           "1.00E+00;a.jpg\n1.00E+00;b/c.png\n0.00E+00;b/c.png\n0.00E+00;a.jpg\n",
           "a.jpg,b/c.png,1E+00\nb/c.png,a.jpg,0.0e+0\n",
           "a.jpg,1,b/c.png\nb/c.png,0,a.jpg\n",
           "# left right fold same\na.jpg b/c.png 0 1\nb/c.png a.jpg 1 0\n",
           "#left,right,same,fold\na.jpg,b/c.png,1,0\nb/c.png,a.jpg,0,1\n",
           "#note,\"unclosed\na.jpg,b/c.png,1\n #again,\"x\n\"b/c.png\",a.jpg,0\n",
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

TEST(PairList, AsksTheDiskWhereARowCanBeReadInTwoWays) {
  const ImageExists exists = [](const std::string& path) {
    return path == "a.jpg" || path == "#b.jpg" || path == "7" || path == "3/3_0004.jpg";
  };
  EXPECT_EQ(read_pairs("#a.jpg a.jpg 0\n#b.jpg a.jpg 1\n#a.jpg a.jpg 0", exists), "#b.jpg a.jpg true; ");
  EXPECT_EQ(read_pairs(",image,flag\n0,a.jpg,1\n1,c.jpg,1", exists), "a.jpg c.jpg true; ");
  EXPECT_EQ(read_pairs("7,a.jpg,1", exists), "7 a.jpg true; ");
  for (const char* content : {"Al 1 2 9\nAl 1 Bo 1 9", "Al,1,2,,a note\nAl,1,Bo,1,0.5,x"}) {
    EXPECT_EQ(read_pairs(content, exists), "Al/Al_0001.jpg Al/Al_0002.jpg true; Al/Al_0001.jpg Bo/Bo_0001.jpg false; ");
  }
  EXPECT_EQ(read_pairs("Al 1 3 4\n5 1 6 2", exists),
            "Al/Al_0001.jpg 3/3_0004.jpg false; 5/5_0001.jpg 6/6_0002.jpg false; ");
}

TEST(PairList, NamesAFaultyLine) {
  const std::pair<std::string, std::string> faults[] = {
      {"a.jpg b.jpg 2\na.jpg b.jpg 1", "pairs.txt:1: expected 'path path 0|1', but found '2' in place of 0 or 1"},
      {"a.jpg,b.jpg,1\na.jpg,,1", "pairs.txt:2: expected 'path path 0|1', but found a field missing"},
      {"a.jpg b.jpg 1\n\nmy a.jpg b.jpg 1", "pairs.txt:3: expected 'path path 0|1', but found 4 fields"},
      {"1 1\nAl 1\nAl 1 Bo 1", "pairs.txt:2: expected 'name i j' or 'name i name j', but found 'Al 1'"},
      {"10 300\nAl 1 2\n", "pairs.txt: its first line promises 6000 pairs, but it has 1"},
      {"2 a.jpg b.jpg", "pairs.txt:1: expected 'path path 0|1', but found '2' in place"},
      {"a.jpg 1\nb.jpg 1\nc.jpg 0", "pairs.txt:3: each pair takes two lines, but no line follows"},
      {"a.jpg 1\nc.jpg 0\nd.jpg 0", "pairs.txt:1: this line and line 2 are a pair, but have the flags 1 and 0"},
      {"a.jpg 1\nb.jpg", "pairs.txt:2: expected 'path 0|1', two lines to a pair"},
      {"a.jpg,b.jpg,0,1\na.jpg,c.jpg,1,0", "several columns could say which pairs are the same: 3 ('0'), 4 ('1')"},
      {"a,b,n,same\na.jpg,b.jpg,0,1\na.jpg,c.jpg,1,?", "pairs.txt:3: expected 0 or 1 in column 4"},
      {R"([{"left": "a.jpg"}])", "pairs.txt: it is JSON, which is not supported"},
      {"", "pairs.txt: it has no lines of"},
  };
  for (const auto& [content, message] : faults) {
    EXPECT_TRUE(throws<InputError>([&content = content] { read_pairs(content); }, message));
  }
}

TEST(PairList, MayBeginWithAnyNumberOfComments) {
  std::string comments;
  for (int line = 0; line < 200; ++line) comments += line % 2 == 0 ? "# a \"note\n" : "#note\n";
  EXPECT_EQ(read_pairs(comments + "a.jpg,b.jpg,1"), "a.jpg b.jpg true; ");
}

TEST(PairList, DealsSortedPairsOfTwoLinesEvenlyAndKeepsOthersInOrder) {
  std::string two_lines;
  std::string one_line;
  for (int pair = 0; pair < 50; ++pair) {
    two_lines += text("{0}.jpg {1}\nb.jpg {1}\n", pair, pair < 20 ? 1 + pair / 2 : 0);
    one_line += text("{}.jpg b.jpg {}\n", pair, pair < 20);
  }
  const PairList list = parse_pair_list(TextFile::from_bytes("pairs.txt", two_lines));
  ASSERT_EQ(list.pairs.size(), 50);
  for (int place = 0; place < 50; ++place) {
    const int pair = std::stoi(list.images[list.pairs[place].first].path);
    EXPECT_EQ(list.pairs[place].same, pair < 20);
    EXPECT_EQ(place / 5, pair < 20 ? pair / 2 : (pair - 20) / 3) << "the fold of pair " << pair;
  }
  EXPECT_TRUE(is_sorted_by_kind(parse_pair_list(TextFile::from_bytes("pairs.txt", one_line)).pairs));
}

}  // namespace
}  // namespace tessera
