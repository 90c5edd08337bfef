#include <algorithm>

#include <tessera/train/data/sets/list/list.h>
#include <tessera/train/files/charsets.h>

#include "train/data/stored_sets.h"
#include "train/support/small_run.h"

namespace tessera::test {
namespace {

class List : public StoredSet {
 protected:
  DatasetPointer open(const std::string& content, ListOptions options = {}, const std::string& name = "a.csv") {
    options.path = {folder.write(name, content)};
    return open_list(options, context);
  }

  /// `row` for each sample, with {0} for its path, {1} for its class, {2} for its number and {3} for its label.
  static std::string rows(const std::string& row) {
    std::string all;
    for (int index = 0; index < samples; ++index) {
      all += fmt::format(fmt::runtime(row), path_of(index), class_of(index), index, index / 2);
    }
    return all;
  }

  static std::string utf16(const std::string& ascii) {
    std::string wide = "\xFF\xFE";
    for (const char letter : ascii) wide += {letter, '\0'};
    return wide;
  }
};

TEST_F(List, GivesTheSameSetHoweverItWasSaved) {
  std::string windows_paths = rows("{0},{1}\r\n");
  std::ranges::replace(windows_paths, '/', '\\');
  const uint64_t fingerprint = open(rows("{0},{1}\n"))->fingerprint();
  for (const std::string& content : {
           rows("{0} {1}\n"),
           rows("  {1}   {0} \r"),
           rows("{1}\t{0}\t\r\n\r\n"),
           rows("./{0}|{1}\n"),
           rows("{0}, {1}\n"),
           rows("{2},{0},{1}\n"),
           rows(folder.path().string() + "/{0},{1}\n"),
           windows_paths,
           utf16("path\tlabel\r\n" + rows("{0}\t{1}\r\n")),
           "\uFEFF\"Label\";\"File Name\";;\n" + rows("\"{1}\";\"{0}\";;\n;;;\n"),
           "sep=;\nphoto;wer\n" + rows("{0};{1}\n"),
           "Spring catalogue,,\nExported,2024-05-01,\n,,\nimage,notes,class\n" + rows("{0},\"a, \"\"b\"\"\nc\",{1}\n"),
           "My product photos\n\n" + rows("{0} {1}\n"),
           "Product photos\n" + rows("{0} {1}\n"),
           "24\nimage_name item_id status\n" + rows("{0} {1} train\n"),
           "# path label\n#images/gone.pgm x\n" + rows("{0} {1}\n# a note, on a.jpg\n"),
           ",path,label\n" + rows("{2},{0},{1}\n"),
           ",datei,wer\n" + rows("{2},{0},{1}\n"),
           "path,label,\n" + rows("{0},{1},a note\n"),
           "thumbnail,path,label\n" + rows("small.jpg,{0},{1}\n"),
           rows("path,label\n{0},=\"{1}\"\n"),
       }) {
    SCOPED_TRACE(content.substr(0, 100));
    const DatasetPointer set = open(content);
    EXPECT_TRUE(holds_the_pictures(*set));
    EXPECT_EQ(set->class_name(11), "c11");
    EXPECT_EQ(set->fingerprint(), fingerprint);
  }
  EXPECT_TRUE(holds_the_pictures(*open(",0,1\n" + rows("{2}0,{0},{3}\n"))));
  EXPECT_NE(open(rows("{0},{3}\n"))->fingerprint(), fingerprint);
  EXPECT_NE(open(rows("{0},{1}\n") + path_of(0) + ",c00")->fingerprint(), fingerprint);
}

TEST_F(List, TakesTheColumnsAndTheRootThatItIsGiven) {
  const std::string table = "Bild,Klein,Wer,Wo\n" + rows("{0},small.jpg,{1},here\n");
  EXPECT_TRUE(holds_the_pictures(*open(table, {.path_column = {"bild"}, .label_column = {"Wer"}})));
  EXPECT_TRUE(holds_the_pictures(*open(table, {.path_column = {"1"}, .label_column = {"3"}})));
  EXPECT_TRUE(holds_the_pictures(*open(rows("1 {0} {3} 10 20\n"), {.label_column = {"3"}})));
  for (const std::string start : {"", "/home/me/", "D:\\old\\"}) {
    EXPECT_TRUE(holds_the_pictures(*open(rows(start + "{0},{1}\n"), {.root = {folder.path()}}, "lists/a.csv")));
  }
}

TEST_F(List, ReadsWhatIm2recWrites) {
  const DatasetPointer set = open_list({.path = {golden("im2rec.lst")}, .root = {folder.path() / "images"}}, context);
  EXPECT_TRUE(set->has_numbered_classes());
  EXPECT_EQ(set->classes(), 12);
  for (int64_t index = 0; index < samples; ++index) {
    const Sample read = sample(*set, index);
    EXPECT_TRUE(read.input == decode(picture(2 * read.label)).pixels ||
                read.input == decode(picture(2 * read.label + 1)).pixels);
  }
}

TEST_F(List, KeepsLabelsAsText) {
  const auto names = [&](const Names& labels) {
    std::string content;
    for (const std::string& label : labels) content += text("{},{}\n", path_of(0), label);
    return class_names(*open(content));
  };
  EXPECT_EQ(names({"123", "00123", "20", "123"}), (Names{"20", "00123", "123"}));
  EXPECT_EQ(names({"b", "20", "123", "b"}), (Names{"123", "20", "b"}));
  EXPECT_EQ(logged, "");
  EXPECT_EQ(names({"Cat", "cat", "cat"}), (Names{"Cat", "cat"}));
  EXPECT_TRUE(contains(logged, "the labels 'Cat' and 'cat' look alike, but are two classes"));
  names({"1.23457E+11", "1.23457E+11"});
  EXPECT_TRUE(contains(logged, "a spreadsheet seems to have rounded the label '1.23457E+11'"));
  names({"a", "b", "c"});
  EXPECT_TRUE(contains(logged, "each of the 3 samples has a class of its own"));
}

TEST_F(List, FindsPathsWithSpacesAccentsAndNoExtension) {
  folder.write("old  photos/café 1.pgm", picture(1));
  folder.write("кот/1", picture(1));
  const auto expect_one = [&](const DatasetPointer& set, const std::string& name) {
    EXPECT_EQ(class_names(*set), Names{name});
    EXPECT_EQ(sample(*set, 0).input, decode(picture(1)).pixels);
  };
  expect_one(open("old  photos/café 1.pgm é"), "é");
  expect_one(open("é old  photos/café 1.pgm"), "é");
  expect_one(open("\"old  photos/café 1.pgm\" \"a b\""), "a b");
  expect_one(open("old  photos/caf\xE9 1.pgm;\xE9"), "é");
  expect_one(open("file,label\n\xEA\xEE\xF2/1,\xFF", {.encoding = "cp1251"}), "я");
  if (to_nfd("é") == "é") return;
  expect_one(open("old  photos/cafe\u0301 1.pgm,e\u0301\nold  photos/café 1.pgm,é"), "é");
  open(text("{0},cat\n{0},ｃａｔ", path_of(0)));
  EXPECT_TRUE(contains(logged, "'cat' and 'ｃａｔ' look alike"));
  folder.write("mac/e\u0301/1.pgm", picture(1));
  expect_one(open("mac/é/1.pgm,é"), "é");
  expect_one(open_folder({{folder.path() / "mac"}}, context), "é");
  folder.write("mac/é/2.pgm", picture(1));
  const DatasetPointer both = open_folder({{folder.path() / "mac"}}, context);
  expect_one(both, "é");
  EXPECT_EQ(both->size(), 2);
  EXPECT_EQ(both->label(1), 0);
}

TEST_F(List, NamesTheLineAndTheCause) {
  const std::string a = path_of(0);
  const std::string good = a + ",x\n";
  const std::pair<std::string, std::string> cases[] = {
      {" \n", "a.csv: the list is empty"},
      {"path,label\n", "a.csv: found no row with an image's path and a label"},
      {"path\n" + a, "a.csv:2: '" + a + "' has no label beside its path"},
      {"path,label\n" + a + ",\n" + good, "a.csv:2: '" + a + ",' has no label in column 2"},
      {a + "\n" + good, "a.csv:1: '" + a + "' has no label in column 2"},
      {"images/typo,x\n" + good, "a.csv:1: 'images/typo,x' has no image's path in column 1"},
      {good + "Total,1", "a.csv:2: 'Total,1' has no image's path in column 1"},
      {good + a + ",Smith, John", "a.csv:2: '" + a + ",Smith, John' has 3 fields, but the table has 2"},
      {good + a + ",\"x\ny\"", "a.csv:2: the label 'x?y' spans lines"},
      {good + a + ",\"x\n" + good, "a.csv:2: a quote opens in this row and is not closed"},
      {a + ",x,train", "a.csv:1: several columns could hold the labels: 2 ('x'), 3 ('train'). Set data.train.label_c"},
      {"path,class,label\n" + a + ",x,y", "a.csv:2: several columns could hold the labels: 2 ('class'), 3 ('label')"},
      {a + ",b.png,x", "a.csv:1: several columns hold paths"},
      {"\nshoes/0413.jpg,x", "a.csv:2: cannot open 'shoes/0413.jpg' (looked beside the list). Set data.train.root if"},
      {"\xEA.jpg,x", "If the name is misread, set data.train.encoding."},
  };
  for (const auto& fault : cases) EXPECT_TRUE(throws<InputError>([&] { open(fault.first); }, fault.second));

  const std::pair<std::string, std::string> choices[] = {
      {"who", "is 'who', but the columns are 1 ('path'), 2 ('label')"},
      {"0", "columns are counted from 1"},
      {"3", "the table has 2 columns"},
      {"path", "that column holds the paths"}};
  for (const auto& fault : choices) {
    EXPECT_TRUE(
        throws<InputError>([&] { open("path,label\n" + good, {.label_column = {fault.first}}); }, fault.second));
  }
  folder.write("bad.png", "\x89PNG");
  const DatasetPointer set = open(good + "gone.png,x\n\nbad.png,x");
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 1); }, "a.csv:2: cannot open 'gone.png'"));
  EXPECT_TRUE(throws<InputError>([&] { sample(*set, 2); }, "a.csv:4: " + (folder.path() / "bad.png").string()));
}

}  // namespace
}  // namespace tessera::test
