#include <cmath>

#include <tessera/train/data/sets/features.h>

#include "train/data/stored_sets.h"
#include "train/files/npy_sample.h"

namespace tessera::test {
namespace {

namespace fs = std::filesystem;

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

TEST_F(Features, LeavesOutTheRowsOfIgnoredLabels) {
  const DatasetPointer whole = open("a\n-1\nb");
  for (const bool preload : {false, true}) {
    context.data.preload = preload;
    const DatasetPointer set = open_features({{matrix}, {folder.path() / "labels"}, {}, {"-1"}}, context);
    EXPECT_EQ(class_names(*set), (Names{"a", "b"}));
    ASSERT_EQ(set->size(), 2);
    EXPECT_EQ(row(*set, 1), row(*whole, 2));
  }
}

TEST_F(Features, RefusesMoreThanTheMemoryHoldsByTheFilesName) {
  const auto sparse = [&](const std::string& name, const std::string& shape) {
    const fs::path path = folder.write(name, to_npy("'|u1'", shape, ""));
    fs::resize_file(path, fs::file_size(path) + (uintmax_t{1} << 42));
    return path;
  };
  const fs::path labels = sparse("long.npy", "(4398046511104,)");
  EXPECT_TRUE(throws<InputError>([&] { open_features({{matrix}, {labels}}, context); },
                                 "long.npy': its 4398046511104 labels need"));
  matrix = sparse("wide.npy", "(1, 4398046511104)");
  EXPECT_TRUE(throws<InputError>([&] { open("a"); }, "wide.npy': its 4398046511104 numbers to a row need"));
}

}  // namespace
}  // namespace tessera::test
