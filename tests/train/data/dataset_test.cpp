#include <algorithm>
#include <cstdlib>
#include <numeric>

#include <zlib.h>

#include <tessera/core/log.h>

#include "samples.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Names = std::vector<std::string>;

config::Path configured(const fs::path& path) { return {path, {"run.yaml", 3, "data.train.path"}}; }

std::string idx(const std::vector<uint32_t>& shape, const std::string& elements, char type = 8) {
  std::string file{0, 0, type, static_cast<char>(shape.size())};
  for (const uint32_t size : shape) {
    for (const int shift : {24, 16, 8, 0}) file += static_cast<char>(size >> shift);
  }
  return file + elements;
}

class Idx : public ::testing::Test {
 protected:
  DatasetPointer open(const std::string& images, const std::string& labels) {
    return open_idx({configured(folder.write("x", images)), {folder.write("y", labels)}}, grey_context(1, 2));
  }

  std::string gzip(const std::string& bytes) {
    const fs::path path = folder.path() / "packed";
    gzFile file = gzopen(path.c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return read_file(path);
  }

  const TemporaryFolder folder;
  const std::string three_images = idx({3, 1, 2}, "\1\2\3\4\5\6");
  const std::string three_labels = idx({3}, "\0\3\1"s);
};

TEST_F(Idx, ReadsPlainAndCompressedFilesAlike) {
  for (const DatasetPointer& set : {open(three_images, three_labels), open(gzip(three_images), gzip(three_labels))}) {
    EXPECT_EQ(set->size(), 3);
    EXPECT_EQ(class_names(*set), (Names{"0", "1", "2", "3"}));
    EXPECT_EQ(sample(*set, 1).input, (Pixels{3, 4}));
    EXPECT_EQ(sample(*set, 1).label, 3);
    EXPECT_EQ(set->fingerprint(), open(three_images, three_labels)->fingerprint());
  }
}

TEST_F(Idx, ReadsColourImagesAndWideLabels) {
  const DatasetPointer set = open(idx({1, 1, 2, 3}, "\xFF\0\0\0\xFF\0"s), idx({1}, "\0\0\1\2"s, 0x0C));
  EXPECT_EQ(sample(*set, 0).input, (Pixels{76, 150}));
  EXPECT_EQ(sample(*set, 0).label, 258);
}

TEST_F(Idx, FingerprintFollowsPixelsAndLabels) {
  const uint64_t original = open(three_images, three_labels)->fingerprint();
  EXPECT_NE(open(idx({3, 1, 2}, "\1\2\3\4\5\7"), three_labels)->fingerprint(), original);
  EXPECT_NE(open(three_images, idx({3}, "\0\3\2"s))->fingerprint(), original);
}

TEST_F(Idx, FindsTheLabelsByName) {
  const auto open_named = [&](const std::string& name) {
    return open_idx({configured(folder.write(name, three_images))}, grey_context(1, 2));
  };
  folder.write("a-labels-idx1-ubyte.gz", gzip(three_labels));
  folder.write("b-labels.idx1-ubyte", three_labels);
  EXPECT_EQ(open_named("a-images-idx3-ubyte.gz")->classes(), 4);
  EXPECT_EQ(open_named("a-images-idx3-ubyte")->classes(), 4);
  EXPECT_EQ(open_named("b-images.idx3-ubyte")->classes(), 4);
  EXPECT_TRUE(throws<InputError>([&] { open_named("c-images"); }, "c-labels'. Set data.train.labels."));
  EXPECT_TRUE(throws<InputError>([&] { open_named("digits"); }, "'digits'. Set data.train.labels."));
}

TEST_F(Idx, NamesTheFileAndTheFault) {
  const std::string packed = gzip(three_images);
  std::string wrong_checksum = packed;
  wrong_checksum[packed.size() - 6] ^= 1;
  const std::array<std::string, 3> cases[] = {
      {"label,pixel", three_labels, "x': it is not an IDX file"},
      {three_images.substr(0, 20), three_labels, "x': it is cut short"},
      {packed.substr(0, packed.size() - 12), three_labels, "x': it is cut short"},
      {wrong_checksum, three_labels, "x': its gzip data is damaged"},
      {three_images + "\7", three_labels, "x': it holds more than its shape [3, 1, 2]"},
      {idx({0, 1, 2}, ""), three_labels, "holds nothing"},
      {idx({~0U, ~0U, ~0U}, ""), three_labels, "is too large"},
      {idx({1U << 30, 1U << 10, 1U << 10}, "\1"), three_labels, "x': it is cut short"},
      {three_labels, three_labels, "x': images must be bytes"},
      {three_images, three_images, "y': labels must be a list"},
      {three_images, idx({2}, "\1\1"), "y': it has 2 labels for 3 images"},
      {three_images, idx({3}, std::string(12, '\xFE'), 0x0C), "y': sample 0 has the label -"}};
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open(fault[0], fault[1]); }, fault[2]));
  EXPECT_TRUE(throws<InputError>([&] { open_idx({configured("absent")}, {}); },
                                 "run.yaml:3: data.train.path: cannot read 'absent': No such file"));
  EXPECT_TRUE(throws<InputError>([&] { open_idx({configured(folder.path())}, {}); }, "it is a folder"));
}

class Folder : public ::testing::Test {
 protected:
  Folder() : outer_sink_(set_log_sink([this](LogLevel, std::string_view message) { logged += message; })) {}
  ~Folder() override { set_log_sink(outer_sink_); }

  /// An image of one pixel.
  void add(const std::string& name, char pixel = 0) { folder.write(name, "P5 1 1 255\n"s + pixel); }
  fs::path at(const std::string& name) const { return folder.path() / name; }
  DatasetPointer open(const std::string& name) { return open_folder({configured(at(name))}, grey_context(1, 1)); }

  const TemporaryFolder folder;
  std::string logged;

 private:
  LogSink outer_sink_;
};

TEST_F(Folder, NamesNestedClassesByPathInByteOrder) {
  add("set/é/1.png", 6);
  add("set/a/x/2.pgm", 5);
  add("set/a/x/10.pgm", 4);
  add("set/a-b/no extension", 3);
  add("set/a/1.JPG", 2);
  add("set/Z/1.pgm", 1);
  const DatasetPointer set = open("set/");
  EXPECT_EQ(class_names(*set), (Names{"Z", "a", "a-b", "a/x", "é"}));
  const int64_t labels[] = {0, 1, 2, 3, 3, 4};
  ASSERT_EQ(set->size(), 6);
  for (int64_t index = 0; index < 6; ++index) {
    EXPECT_EQ(sample(*set, index).input[0], index + 1);
    EXPECT_EQ(sample(*set, index).label, labels[index]);
  }
  EXPECT_EQ(logged, "");
}

TEST_F(Folder, SkipsHiddenFilesSilentlyAndOthersWithAWarning) {
  for (const char* name : {"set/a/1.pgm", "set/a/._1.pgm", "set/.cache/1.pgm", "set/outside.pgm"}) add(name);
  folder.write("set/a/Thumbs.db", "thumbnails");
  folder.write("set/notes/empty", "");
  const DatasetPointer set = open("set");
  EXPECT_EQ(set->size(), 1);
  EXPECT_EQ(class_names(*set), Names{"a"});
  EXPECT_NE(logged.find("2 in all"), std::string::npos) << logged;
}

TEST_F(Folder, FollowsLinksWithoutLooping) {
  add("set/a/1.pgm");
  add("elsewhere/1.pgm");
  fs::create_directory_symlink("../elsewhere", at("set/b"));
  fs::create_symlink("1.pgm", at("set/a/2.pgm"));
  fs::create_directory_symlink(".", at("set/a/self"));
  fs::create_directory_symlink("../..", at("set/a/above"));
  fs::create_directory_symlink("../set", at("elsewhere/back"));
  fs::create_symlink("knot", at("set/a/knot"));
  const DatasetPointer set = open("set");
  EXPECT_EQ(class_names(*set), (Names{"a", "b"}));
  EXPECT_EQ(set->size(), 3);
}

TEST_F(Folder, FingerprintSurvivesAMoveButNotAChange) {
  add("set/a/1.pgm");
  const uint64_t original = open("set")->fingerprint();
  fs::rename(at("set"), at("moved"));
  EXPECT_EQ(open("moved")->fingerprint(), original);
  fs::rename(at("moved/a/1.pgm"), at("moved/a/2.pgm"));
  EXPECT_NE(open("moved")->fingerprint(), original);
}

TEST_F(Folder, NamesThePlaceAndTheFault) {
  add("flat/1.pgm");
  folder.write("set/a/1.jpg", "<html>");
  fs::create_symlink("gone.jpg", at("set/a/2.jpg"));
  EXPECT_TRUE(throws<InputError>([&] { open("absent"); }, "run.yaml:3: data.train.path: cannot read the folder '" +
                                                              at("absent").string() + "': No such file"));
  EXPECT_TRUE(throws<InputError>([&] { open("flat/1.pgm"); }, "1.pgm' is a file, not a folder. Set the type"));
  EXPECT_TRUE(throws<InputError>([&] { open("flat"); }, "flat' has no class folders"));
  EXPECT_TRUE(throws<InputError>([&] { sample(*open("set"), 0); }, "set/a/1.jpg: cannot read the image: it is a web"));
  EXPECT_TRUE(throws<InputError>([&] { sample(*open("set"), 1); }, "set/a/2.jpg: cannot read the image: No such"));
}

TEST_F(Folder, EvaluationTakesTheTrainingLabelsByName) {
  for (const char* name : {"train/a", "train/c", "train/d", "open/b", "open/d", "closed/d"}) add(name + "/1.pgm"s);
  const DatasetPointer with_unseen = with_classes_of(open("train"), open("open"));
  EXPECT_EQ(class_names(*with_unseen), (Names{"a", "c", "d", "b"}));
  EXPECT_EQ(sample(*with_unseen, 0).label, 3);
  EXPECT_EQ(sample(*with_unseen, 1).label, 2);
  const DatasetPointer subset = with_classes_of(open("train"), open("closed"));
  EXPECT_EQ(subset->classes(), 3);
  EXPECT_EQ(sample(*subset, 0).label, 2);
}

int distance(const Pixels& a, const Pixels& b) {
  return std::inner_product(a.begin(), a.end(), b.begin(), 0, std::plus(),
                            [](int x, int y) { return std::abs(x - y); });
}

TEST(Synthetic, EvaluationHasTheSamePrototypesAndOtherNoise) {
  DatasetContext context = grey_context(32, 32);
  const DatasetPointer training = open_synthetic({.classes = 20, .samples = 20}, context);
  context.training = false;
  const DatasetPointer evaluation = open_synthetic({.classes = 20, .samples = 40}, context);
  for (int64_t index = 0; index < 40; ++index) {
    const Sample query = sample(*evaluation, index);
    std::vector<int> distances(20);
    for (int64_t known = 0; known < 20; ++known)
      distances[known] = distance(query.input, sample(*training, known).input);
    const auto nearest = std::ranges::min_element(distances);
    EXPECT_EQ(nearest - distances.begin(), query.label);
    EXPECT_GT(*nearest, 0);
  }
}

TEST(Synthetic, DependsOnTheSeedAndHoldsNothing) {
  const SyntheticOptions huge{.classes = 1'000'000'000, .samples = 100'000'000'000};
  const DatasetPointer set = open_synthetic(huge, {.seed = 1});
  const DatasetPointer other = open_synthetic(huge, {.seed = 2});
  const int64_t last = huge.samples - 1;
  EXPECT_EQ(sample(*set, last).label, huge.classes - 1);
  EXPECT_EQ(sample(*set, last).input, sample(*open_synthetic(huge, {.seed = 1}), last).input);
  EXPECT_NE(sample(*set, last).input, sample(*other, last).input);
  EXPECT_NE(set->fingerprint(), other->fingerprint());
}

}  // namespace
}  // namespace tessera::test
