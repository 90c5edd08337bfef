#include <algorithm>

#include <tessera/train/config/yaml.h>
#include <tessera/train/data/sets/list/path_list.h>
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
           rows("# one\n# two, \"open\n#three\n  # four\n") + rows("{0},{1}\n  # \"five\n"),
           "photo,wer,set\n# a note\n" + rows("{0},{1},train\n"),
           "url,path,wer\n" + rows("https://example.org/{2}.jpg,{0},{1}\n"),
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
      {"# path,label\n#none yet", "a.csv: the list has nothing but comments"},
      {"id,url,landmark_id\nab1,http://example.org/1.jpg,7", "If the list also has ids, set data.train.root"},
      {"Greek/alpha 1.jpg", "a.csv:1: cannot open '1.jpg'"},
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
      {"# see a.jpg\n" + a, "a.csv:2: '" + a + "' has no label beside its path"},
      {"shoes/red one.jpg x", "a.csv:1: cannot open 'shoes/red one.jpg'"},
      {R"({"images": [{"file_name": "a.jpg"}]})", "a.csv: it is JSON, which is not supported"},
      {"landmark_id,images\n1,0a 0b", "all of a class's images in one row, which is not supported"},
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

TEST_F(List, FindsImagesByTheirIds) {
  for (int index = 0; index < samples; ++index) {
    folder.write(text("flat/ab{}.jpg", index), picture(index));
    folder.write(text("nested/a/b/{}/ab{}.png", std::to_string(index)[0], index), picture(index));
    folder.write(text("numbers/{}.jpg", index), picture(index));
  }
  for (const char* root : {"flat", "nested"}) {
    const ListOptions options{.root = {folder.path() / root}};
    for (const std::string& content : {"id,landmark_id\n" + rows("ab{2},{3}\n"), rows("{1} ab{2}\n"),
                                       "id,landmark_id,notes\n" + rows("ab{2},{3},x\n"),
                                       "id,url,landmark_id\n" + rows("ab{2},https://example.org/{2}.jpg,{3}\n")}) {
      EXPECT_TRUE(holds_the_pictures(*open(content, options))) << content;
    }
    const DatasetPointer set = open("id,landmark_id\nab77,5\nab1,0\nab2,1\n", options);
    ASSERT_EQ(set->size(), 3);
    EXPECT_TRUE(throws<InputError>([&] { sample(*set, 0); }, "a.csv:2: found no image for 'ab77'"));
  }
  const ListOptions numbers{.root = {folder.path() / "numbers"}};
  EXPECT_TRUE(holds_the_pictures(*open(rows("{3},{2}\n"), numbers)));
  EXPECT_TRUE(throws<InputError>([&] { open("id,landmark_id\nab1,x", numbers); }, "Nor do its first rows have the id"));
  folder.write("photo.jpg", picture(0));
  EXPECT_TRUE(holds_the_pictures(*open("photo,label\n" + rows("{0},{1}\n"))));
}

TEST_F(List, KnowsTheFileOfAnIdHoweverLongItIs) {
  const std::filesystem::path flat = folder.write("flat/ab1.png", picture(1));
  const std::filesystem::path nested = folder.write("nested/a/b/1/ab1.jpg", picture(1));
  for (const int count : {2, 100'001}) {
    std::string content;
    for (int row = 0; row < count; ++row) content += "ab1,x\n";
    EXPECT_EQ(open(content, {.root = {folder.path() / "flat"}})->origin(1).file, flat);
    EXPECT_EQ(open(content, {.root = {folder.path() / "nested"}})->origin(1).file, nested);
  }
}

TEST_F(List, SelectsIdsAfterManyWhoseImagesLieElsewhere) {
  for (int index = 0; index < samples; ++index) folder.write(text("flat/ab{}.jpg", index), picture(index));
  const std::string others = rows("c{2},http://example.org/{2}.jpg,0,test\n");
  ListOptions options{.root = {folder.path() / "flat"}};
  list::read_scalar(config::parse_yaml("{split: train}", {.source = "run.yaml"}), {}, options.select);
  const std::string table = "id,url,landmark_id,split\n" + others + others + others + rows("ab{2},,{3},train\n");
  EXPECT_TRUE(holds_the_pictures(*open(table, options)));
}

TEST_F(List, SelectsRowsAndWarnsOfPartsUsedTogether) {
  const std::string table = "label,path,split,is_query\n" + rows("{1},{0},train,\n,lost.jpg,test,0.0\nq,{0},val,1.0\n");
  const auto select = [&](const std::string& content, const std::string& yaml) {
    ListOptions options;
    list::read_scalar(config::parse_yaml(yaml, {.source = "run.yaml"}), {}, options.select);
    return open(content, options);
  };
  EXPECT_TRUE(holds_the_pictures(*select(table, "{split: train}")));
  EXPECT_TRUE(holds_the_pictures(*select(rows("{0} {1} train\n{0} x query\n"), "{3: train}")));
  EXPECT_EQ(select(table, "{Split: [Train, val]}")->size(), 2 * samples);
  EXPECT_EQ(class_names(*select(table, "{split: [val, test], is_query: true}")), Names{"q"});
  EXPECT_FALSE(contains(logged, "rows of all are used"));

  EXPECT_TRUE(throws<InputError>([&] { select(table, "{split: trian}"); },
                                 "has 'trian' there. The column has 'test', 'train', 'val'."));
  EXPECT_TRUE(throws<InputError>([&] { select(table, "{fold: 1}"); }, "is 'fold', but the columns are"));
  EXPECT_TRUE(throws<InputError>([&] { select(table, "{split: train, is_query: 1}"); }, "leave none of its 72 rows"));
  EXPECT_TRUE(throws<InputError>([&] { select(table, "train"); }, "needs columns with their values"));
  select(table, "{split: [train, vall]}");
  EXPECT_TRUE(contains(logged, "has 'vall' there"));

  EXPECT_EQ(open("48\nimage_name item_id evaluation_status\n" + rows("{0} {1} train\n{0} {1} query\n"))->size(), 48);
  EXPECT_TRUE(contains(
      logged,
      "has 'query', 'train', and the rows of all are used. To take some, set data.train.select.evaluation_status="));
  open(rows("{0} {1} train\n{0} {1} test\n"), {.label_column = {"2"}});
  EXPECT_TRUE(contains(logged, "set data.train.select.3="));
}

TEST_F(List, LeavesOutIgnoredLabelsAndWarnsOfAMarker) {
  const DatasetPointer set = open(rows("{0},{3}\nlost.jpg,-1\nlost.jpg,-1.0\n"), {.ignore_labels = {"-1"}});
  EXPECT_TRUE(holds_the_pictures(*set));
  EXPECT_EQ(set->fingerprint(), open(rows("{0},{3}\n"))->fingerprint());
  open(rows("{0},-1\n{0},0\n{0},1\n"));
  EXPECT_FALSE(contains(logged, "ignore_labels"));
  EXPECT_EQ(open(rows("{0},{3}\n{0},-1\n"))->classes(), 13);
  EXPECT_TRUE(contains(
      logged, "the label -1 is a class like the other 12. If it marks junk, set data.train.ignore_labels=-1."));
}

TEST_F(List, OfPathsAloneMayHaveCommentsAndLostFiles) {
  folder.write("#1.pgm", picture(1));
  const auto names = [&](const std::string& content) {
    Names found;
    for (const ImageFile& image : list::images_on_lines({.path = {folder.write("a.txt", content)}})) {
      found.push_back(std::filesystem::path(image.path).filename());
    }
    return found;
  };
  const std::string a = path_of(0);
  EXPECT_EQ(names(rows("# a\n#b.jpg\n # c\n# d\n# e\n") + a + "\n# coats\n#1.pgm"), (Names{"0.pgm", "#1.pgm"}));
  EXPECT_EQ(names("sep=,\nMy photos\npath,\nimages/lost one.pgm,\n" + a + ",\n"), (Names{"lost one.pgm", "0.pgm"}));
  folder.write("a # b.pgm", picture(1));
  EXPECT_EQ(names(a + "\t# a cat\na # b.pgm\nlost #2.pgm  #see 3.pgm"), (Names{"0.pgm", "a # b.pgm", "lost #2.pgm"}));
  EXPECT_EQ(names("id\n07f\nimages/c00/1"), (Names{"07f", "1.pgm"}));
  EXPECT_EQ(names(a + " #red"), Names{});
  EXPECT_EQ(names("cat " + a + "\n" + a), Names{});
  EXPECT_TRUE(
      throws<InputError>([&] { names("# a\nimages/lost one.pgm"); }, "a.txt:2: cannot open 'images/lost one.pgm'"));
}

}  // namespace
}  // namespace tessera::test
