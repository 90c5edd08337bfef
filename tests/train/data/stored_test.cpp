#include <cmath>

#include <tessera/train/data/features.h>
#include <tessera/train/data/recordio/recordio.h>
#include <tessera/train/data/watch.h>

#include "stored_sets.h"
#include "train/files/npy_sample.h"
#include "train/small_run.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using Names = std::vector<std::string>;

class RecordIo : public StoredSet {
 protected:
  DatasetPointer open(const fs::path& path) { return open_recordio({{path}}, context); }

  /// A set of these files. Without `index`, there is none.
  DatasetPointer open(const std::string& bytes, const std::string& index) {
    index.empty() ? static_cast<void>(fs::remove(folder.path() / "a.idx"))
                  : static_cast<void>(folder.write("a.idx", index));
    return open(folder.write("a.rec", bytes));
  }

  static std::string record(float label, uint64_t id, const std::string& image) {
    return bytes_of<uint32_t>({0xCED7230A, static_cast<uint32_t>(24 + image.size()), 0}) + bytes_of<float>({label}) +
           bytes_of<uint64_t>({id, 0}) + image + std::string(-image.size() % 4, '\0');
  }

  const std::string records = read_file(golden("insightface/train.rec"));
  const std::string index = read_file(golden("insightface/train.idx"));
};

TEST_F(RecordIo, ReadsWhatMxnetWrites) {
  for (const char* name : {"im2rec.rec", "two_labels.rec", "im2rec.idx", "insightface", "insightface/train.rec"}) {
    EXPECT_TRUE(holds_the_pictures(*open(golden(name)))) << name;
  }
  EXPECT_EQ(logged, "");
}

TEST_F(RecordIo, RebuildsAMissingIndexInTheRunFolderAndUsesItAgain) {
  for (const std::string name : {"im2rec", "insightface/train"}) {
    context.run_folder = folder.path() / "runs" / name;
    const DatasetPointer rebuilt = open(read_file(golden(name + ".rec")), "");
    EXPECT_TRUE(holds_the_pictures(*rebuilt));
    EXPECT_EQ(rebuilt->fingerprint(), open(golden(name + ".rec"))->fingerprint());
    EXPECT_EQ(read_file(*fs::directory_iterator(context.run_folder)), read_file(golden(name + ".idx")));
    EXPECT_FALSE(fs::exists(folder.path() / "a.idx"));
    EXPECT_TRUE(contains(std::exchange(logged, ""), "all of a.rec is read"));
    EXPECT_TRUE(holds_the_pictures(*open(folder.path() / "a.rec")));
    EXPECT_EQ(logged, "");
  }
  std::string unnumbered = record(samples + 1, 0, "");
  for (int number = 0; number < samples; ++number) unnumbered += record(std::floor(number / 2.F), 0, picture(number));
  EXPECT_TRUE(holds_the_pictures(*open(unnumbered, "")));
}

TEST_F(RecordIo, FindsTheLastImageWhereTheHeaderHasRoundedItsKey) {
  constexpr int64_t big = 1 << 24;  // from here on a float32 holds only even numbers
  for (const int64_t end : {big + 1, big + 3}) {
    const std::string bytes = record(static_cast<float>(end), 0, "") + record(0, end - 2, picture(0)) +
                              record(1, end - 1, picture(1)) + record(1, end, "") + record(2, end + 1, "");
    EXPECT_EQ(open(bytes, "")->size(), 2) << end;
  }
}

TEST_F(RecordIo, TakesNoEmptyImageForAHeader) {
  const DatasetPointer set = open(record(2, 0, "") + record(0, 1, picture(0)) + record(1, 2, picture(1)), "");
  EXPECT_EQ(set->size(), 3);
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 0); }, "record 0 at byte 0: cannot read the image: it is empty"));
}

TEST_F(RecordIo, CountsClassesByTheKeyThenThePropertyThenTheLabels) {
  EXPECT_EQ(open(records, index)->classes(), 12);
  folder.write("property", "20,112,112\r\n");
  EXPECT_EQ(open(records, index)->classes(), 20);
  EXPECT_EQ(open_recordio({{folder.path() / "a.rec"}, 30}, context)->classes(), 30);
  folder.write("property", "11,112,112");
  EXPECT_TRUE(
      throws<InputError>([&] { open(records, index); },
                         "its label is 11, but must be a whole number from 0 to 10. Correct the file 'property'"));
  folder.write("property", "many");
  EXPECT_TRUE(throws<InputError>([&] { open(records, index); }, "property:1: expected 'classes,height,width'"));
}

TEST_F(RecordIo, NamesTheFault) {
  const std::array<std::string, 3> cases[] = {
      {"text", "", "a.rec' is not a RecordIO file"},
      {records.substr(0, 200), "", "a.rec: cannot read the record at byte 116: it is cut short"},
      {records.substr(0, 200), index, "a.idx:3: the offset 236 lies beyond the 200 bytes of the .rec file"},
      {records, "1\t0\nkey\toffset", "a.idx:2: expected a key and an offset, but found 'key?offset'"},
      {records, "1\t4\n2\t8", "its records are not where the .idx says"},
      {records, "\n", "has no images"},
      {record(9, 0, "") + record(0, 1, picture(0)), "", "its header counts 8 images, but the keys end at 1"},
      {record(0.5, 7, picture(0)), "", "record 7 at byte 0: its label is 0.5, but must be a whole number"},
      {record(NAN, 7, picture(0)), "", "its label is nan"},
  };
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open(fault[0], fault[1]); }, fault[2]));

  std::string damaged = records;
  damaged[116] ^= 1;
  const DatasetPointer set = open(damaged, index);
  EXPECT_EQ(sample(*set, 2).label, 1);
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 1); }, "record 2 at byte 116: cannot read the image: no record"));
}

class Features : public StoredSet {
 protected:
  DatasetPointer open(const std::string& labels, const std::optional<std::string>& column = {}) {
    return open_features({{matrix}, {folder.write("labels", labels)}, {column}}, context);
  }

  static std::vector<float> row(const Dataset& set, int64_t index) {
    std::vector<float> values(2);
    RandomStream random({}, index);
    set.read(index, random, {reinterpret_cast<uint8_t*>(values.data()), 2 * sizeof(float)});
    return values;
  }

  fs::path matrix = golden("features.npy");
};

TEST_F(Features, ReadsWhatNumpyWritesWithLabelsInAnyForm) {
  const std::pair<std::string, std::optional<std::string>> forms[] = {
      {read_file(golden("labels.npy")), {}},
      {"né\n007\nné", {}},
      {"Label\r\nné\r\n\"007\"\r\n\r\nné\r\n", {}},
      {"Vectors of May\nid;class\n1;né\n2;007\n3;né", {}},
      {"a b.jpg né\nb.jpg 007\nc.jpg né", {}},
      {"path,label\na.jpg,né\n# a note\nb.jpg,007\n#more\npath,label\nc.jpg,né", {}},
      {"id,label\n1,né\n2,007\nid,label\n3,né", {}},
      {"wer,wo\nné,x\n007,x\nné,x", "wer"},
      {"x\tné\nx\t007\nx\tné", "2"},
  };
  for (const auto& [labels, column] : forms) {
    context.data.preload = !context.data.preload;
    const DatasetPointer set = open(labels, column);
    EXPECT_EQ(class_names(*set), (Names{"007", "né"})) << labels;
    EXPECT_EQ((std::vector{set->label(0), set->label(1), set->label(2)}), (std::vector<int64_t>{1, 0, 1}));
    EXPECT_EQ(row(*set, 1), (std::vector<float>{0.5, 0.75}));
    EXPECT_EQ(set->fingerprint(), open(forms[0].first)->fingerprint());
  }
  EXPECT_EQ(class_names(*open("person\nSmith, J\nperson")), (Names{"Smith, J", "person"}));
  for (const char* hashes : {"#1\n#2\n#1", "#1,a.jpg\n#2,b.jpg\n#1,c.jpg"}) {
    EXPECT_EQ(class_names(*open(hashes)), (Names{"#1", "#2"}));
  }
  const DatasetPointer numbered = open(to_npy("'<i8'", "(3, 1)", bytes_of<int64_t>({10, -1, 9})));
  EXPECT_EQ(class_names(*numbered), (Names{"9", "10"}));
  EXPECT_EQ(numbered->label(1), Dataset::no_label);
}

TEST_F(Features, NamesTheFault) {
  EXPECT_TRUE(throws<InputError>([&] { open("a\nb"); }, "labels' has 2 labels, but"));
  EXPECT_TRUE(throws<InputError>([&] { open("a\nb\nc", "wer"); }, "labels' has no such column"));
  EXPECT_TRUE(throws<InputError>([&] { open("id,label\n1,a\n2,\n3,c"); }, "labels:3: '2,' has no label in column 2"));
  EXPECT_TRUE(throws<InputError>([&] { open(read_file(matrix)); }, "must have one label in each row"));
  EXPECT_TRUE(throws<InputError>([&] { open(to_npy("'<f4'", "(1,)", bytes_of<float>({0.5}))); }, "has '0.5' in row 0"));
  matrix = golden("labels.npy");
  EXPECT_TRUE(throws<InputError>([&] { open("a\nb\nc"); }, "must be a matrix of numbers"));
  matrix = folder.write("nan.npy", to_npy("'<f4'", "(2, 2)", bytes_of<float>({0, 0, 0, NAN})));
  EXPECT_TRUE(throws<InputError>([&] { row(*open("a\nb"), 1); }, "nan.npy: row 1 has nan in column 1"));
}

TEST_F(StoredSet, DecodesImagesAsPillowDoes) {
  int compared = 0;
  for (const fs::path& path : fs::directory_iterator(golden("images"))) {
    if (path.extension() == ".ppm") continue;
    if (path.extension() == ".webp" && throws<InputError>([&] { read_image(path); }, "this build has no libwebp"))
      continue;
    EXPECT_TRUE(alike(read_image(path), read_image(path.string() + ".ppm"), path.extension() == ".jpg" ? 1 : 0))
        << path;
    const std::string bytes = read_file(path);
    EXPECT_TRUE(throws<InputError>([&] { decode(bytes.substr(0, bytes.size() / 2)); }, "cut short")) << path;
    ++compared;
  }
  EXPECT_GE(compared, 6);
}

/// Of 3 x 2 pixels. `extra` is the palette, or the masks.
std::string bmp(uint32_t depth, uint32_t compression, const std::vector<uint32_t>& extra, const std::string& pixels,
                int32_t height = 2) {
  const auto count = static_cast<uint32_t>(extra.size());
  return "BM" +
         bytes_of<uint32_t>({0, 0, 54 + 4 * count, 40, 3, static_cast<uint32_t>(height), depth << 16 | 1, compression,
                             0, 0, 0, depth <= 8 ? count : 0, 0}) +
         bytes_of(extra) + pixels;
}

TEST(Bmp, ReadsRunsMasksAndEitherDirection) {
  const Image expected = image_of(2, 3, 3, {255, 0, 0, 0, 0, 255, 255, 0, 0, /**/ 0, 0, 255, 0, 0, 255, 0, 255, 0});
  const std::vector<uint32_t> palette{0xFF0000, 0x00FF00, 0x0000FF};
  for (const std::string& file : {
           bmp(4, 0, palette, "\x22\x10\0\0\x02\0\0\0"s),
           bmp(2, 0, palette, "\x20\0\0\0\xA4\0\0\0"s, -2),
           bmp(8, 1, palette, "\0\3\2\2\1\0\0\0\0\2\1\0\1\2\0\1"s),
           bmp(4, 2, palette, "\0\3\x22\x10\0\0\x09\x02\0\1"s),
           bmp(16, 0, {}, bytes_of<uint16_t>({0x1F, 0x1F, 0x3E0, 0, 0x7C00, 0x1F, 0x7C00, 0})),
           bmp(16, 3, {0xF800, 0x7E0, 0x1F}, bytes_of<uint16_t>({0x1F, 0x1F, 0x7E0, 0, 0xF800, 0x1F, 0xF800, 0})),
           bmp(32, 6, {0xFF, 0xFF00, 0xFF0000, 0xFF000000},
               bytes_of<uint32_t>({0xFFFF0000, 0xFFFF0000, 0, 0xFF0000FF, 0xFFFF0000, 0xFF0000FF})),
           "BM" + bytes_of<uint32_t>({0, 0, 26, 12, 2 << 16 | 3, 24 << 16 | 1}) +
               "\xFF\0\0\xFF\0\0\0\xFF\0...\0\0\xFF\xFF\0\0\0\0\xFF"s,
       }) {
    EXPECT_TRUE(alike(decode(file, {.background = {0, 255, 0}}), expected)) << ::testing::PrintToString(file);
  }
  EXPECT_TRUE(throws<InputError>([] { decode(bmp(24, 4, {}, "")); }, "with the compression 4 is not supported"));
  EXPECT_TRUE(throws<InputError>([] { decode(bmp(24, 0, {}, "", INT32_MIN)); }, "more than data.max_pixels"));
  EXPECT_TRUE(throws<InputError>([] { decode("BMW and other makes of car"); }, "it is not a JPEG"));
  EXPECT_TRUE(throws<InputError>([] { decode("GIF89a"); }, "it is a GIF image, not a JPEG"));
}

TEST_F(StoredSet, FolderOrdersNumeralsByValueAndPassesOverLitter) {
  for (const char* name : {"10/1.pgm", "9/1.pgm", "9/@eaDir/1.pgm", "9/._1.pgm", "9/Thumbs.db"}) {
    folder.write("set/"s + name, picture(0));
  }
  const DatasetPointer set = open_folder({{folder.path() / "set"}}, context);
  EXPECT_EQ(class_names(*set), (Names{"9", "10"}));
  EXPECT_EQ(set->size(), 2);
  EXPECT_EQ(logged, "");
}

TEST_F(StoredSet, PreloadingChangesNoInputAndNeedsNoFilesAfterwards) {
  for (const Fit fit : {Fit::stretch, Fit::crop, Fit::pad}) {
    for (const double crop : {1.0, 0.5}) {
      const FolderOptions options{{folder.path() / "set"}, {.crop = crop, .shift = 1, .flip = true, .contrast = 0.5}};
      for (int index = 0; index < 4; ++index) {
        folder.write(text("set/a/{}.jpg", index), to_jpeg(gradient(5 + 9 * index, 23, index % 2 == 0 ? 1 : 3)));
      }
      const DatasetPointer preloaded = open_folder(options, {.data = {.size = {7, 10}, .fit = fit, .preload = true}});
      const DatasetPointer plain = open_folder(options, {.data = {.size = {7, 10}, .fit = fit}});
      std::vector<Pixels> expected(4);
      for (int index = 0; index < 4; ++index) expected[index] = sample(*plain, index).input;
      fs::remove_all(options.path.path);
      for (int index = 0; index < 4; ++index) EXPECT_EQ(sample(*preloaded, index).input, expected[index]);
    }
  }
}

TEST_F(StoredSet, SkippingCountsEachSampleOnceUpToTheLimit) {
  for (const int index : {1, 2, 3}) folder.write(path_of(index), "P5");
  context.data.on_error = OnError::skip;
  context.data.max_skipped = 2;
  context.data.preload = true;
  const DatasetPointer set = open_folder({{folder.path() / "images"}}, context);
  for (const int index : {1, 2, 1, 2}) EXPECT_EQ(sample(*set, index).label, Dataset::no_label);
  EXPECT_EQ(sample(*set, 4).label, 2);
  EXPECT_EQ(set->skipped().size(), 2);
  EXPECT_TRUE(contains(logged, text("Skipping {}: cannot read the image", folder.path() / path_of(2))));
  EXPECT_TRUE(
      throws<InputError>([&] { sample(*set, 3); }, "more than 2 samples cannot be read, which is data.max_skipped"));
}

TEST_F(StoredSet, OnlyALongAndHighWaitIsWarnedOfAndOnlyOnce) {
  WaitWatch watch({});
  watch.note(1, 0.9);
  watch.note(1000, 0.05);
  watch.note(2, 0.5);
  EXPECT_EQ(logged, "");
  watch.note(2, 0.7);
  EXPECT_TRUE(contains(logged, "Training waits for data 60% of the time."));
  EXPECT_TRUE(contains(std::exchange(logged, ""), "Set data.preload=true"));
  watch.note(100, 1);
  EXPECT_EQ(logged, "");
}

}  // namespace
}  // namespace tessera::test
