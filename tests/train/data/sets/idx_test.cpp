#include <zlib.h>

#include "train/data/samples.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

std::string idx(const std::vector<uint32_t>& shape, const std::string& elements, char type = 8) {
  std::string file{0, 0, type, static_cast<char>(shape.size())};
  for (const uint32_t size : shape) file += big_endian(size);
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
      {"\x93NUMPY\1", three_labels, "x': it is a NumPy array, not an IDX file"},
      {gzip(idx({1U << 30, 1U << 10, 1U << 10}, "\1")), three_labels, "x': it is cut short"},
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

TEST_F(Idx, RefusesMoreThanTheMemoryHoldsByTheFilesName) {
  const fs::path sparse = folder.write("huge", idx({1U << 23, 1U << 10, 1U << 10}, ""));
  fs::resize_file(sparse, 16 + (uintmax_t{1} << 43));
  EXPECT_TRUE(throws<InputError>([&] { open_idx({configured(sparse)}, {}); }, "huge': its 8796093022208 bytes need"));
}

}  // namespace
}  // namespace tessera::test
