#include <tessera/train/files/charsets.h>
#include <tessera/train/files/mappings.h>
#include <tessera/train/files/rows.h>

#include "support/support.h"

namespace tessera::test {
namespace {

using namespace std::string_literals;
using Words = std::vector<std::string>;

Words lines_of(const std::string& bytes, const TextOptions& options = {}) {
  const TemporaryFolder folder;
  const TextFile file(folder.write("a.txt", bytes), options);
  Words lines;
  for (LineReader reader(file); reader.next_filled();) lines.push_back(text("{}:{}", reader.number(), reader.line()));
  return lines;
}

/// Each row as its line number and its fields, joined by '|'.
Words rows_of(const std::string& content, char separator) {
  const TextFile file = TextFile::from_bytes("a.csv", content);
  Words rows;
  for (RowReader reader(file, separator); reader.next();) {
    rows.push_back(std::to_string(reader.number()));
    for (const std::string& field : reader.fields()) rows.back() += '|' + field;
  }
  return rows;
}

TEST(MappedFileDeathTest, ReadingWhatWasCutOffNamesTheFile) {
  const test::TemporaryFolder folder;
  const std::filesystem::path path = folder.write("long.txt", std::string(1 << 20, 'x'));
  const MappedFile file(path);
  const MappingWatch watch;
  std::filesystem::resize_file(path, 1);
  EXPECT_EXIT(std::putchar(file.bytes().back()), ::testing::ExitedWithCode(1), "long.txt: the file was cut short");
}

TEST(MappedFile, HoldsTheBytesAndNamesWhatItCannotOpen) {
  const TemporaryFolder folder;
  EXPECT_EQ(MappedFile(folder.write("a", "abc")).letters(), "abc");
  EXPECT_TRUE(MappedFile(folder.write("empty", "")).bytes().empty());
  EXPECT_TRUE(throws<InputError>([] { MappedFile("absent", {"a.yaml", 3, "path"}); },
                                 "a.yaml:3: path: cannot open 'absent': No such file"));
  EXPECT_TRUE(throws<InputError>([&] { MappedFile{folder.path()}; }, "it is a folder"));
}

TEST(TextFile, ReadsEveryUsualEncodingAndLineEnd) {
  for (const std::string& bytes : {
           "é\n \nzz"s,
           "\uFEFFé\r\n\t\r\nzz\r\n"s,
           "é\r\rzz\r\r"s,
           "é\r\r\n\r\r\n\uFEFFzz\r\n\x1A"s,
           "\xE9\n\nzz"s,
           "\xFF\xFE\xE9\0\n\0\n\0z\0z\0"s,
           "\xFE\xFF\0\xE9\0\n\0\n\0z\0z"s,
           "\xE9\0\n\0\n\0z\0z\0"s,
           "\0\xE9\0\n\0\n\0z\0z"s,
           "\xFF\xFE\0\0\xE9\0\0\0\n\0\0\0\n\0\0\0z\0\0\0z\0\0\0"s,
       }) {
    EXPECT_EQ(lines_of(bytes), (Words{"1:é", "3:zz"})) << ::testing::PrintToString(bytes);
  }
  EXPECT_EQ(lines_of("\xCA\xEE\xF2", {.encoding = "cp1251"}), Words{"1:Кот"});
  EXPECT_EQ(lines_of("\uFEFFé", {.encoding = "cp1251"}), Words{"1:é"});
  EXPECT_EQ(lines_of(std::string(5000, '\xE9')).front().size(), 10002);
  EXPECT_EQ(lines_of(""), Words{});
}

TEST(TextFile, NamesTheLineOfAFault) {
  const std::pair<std::string, std::string> cases[] = {
      {"é\r\nb\r\n\xE9", "a.txt:3: this line is not UTF-8, but the file begins so"},
      {"\uFEFFa\n\xC0\x80", "a.txt:2: this line is not UTF-8"},
      {"\uFEFF\xED\xA0\x80", "a.txt:1: this line is not UTF-8"},
      {"a\n\x81", "a.txt:2: not valid Windows-1252. Save it as UTF-8, or set x.encoding."},
      {"\xFF\xFEz\0\n\0z"s, "a.txt:2: not valid UTF-16LE"},
      {"one\ntwo\0"s, "a.txt:2: not a text file"},
      {"PAR1\x15\0"s, "a.txt: not a text file: it is a Parquet table, which is not supported"},
      {"version https://git-lfs.github.com/spec/v1\n", "it is a Git LFS pointer"},
      {"PK\3\4", "a spreadsheet or a zip archive. Save it as CSV"},
      {"a\n" + std::string(max_line_bytes + 1, 'b'), "a.txt:2: the line is longer than the limit of 1.00 MiB"},
  };
  for (const auto& fault : cases) {
    EXPECT_TRUE(throws<InputError>([&] { lines_of(fault.first, {.encoding_key = "x.encoding"}); }, fault.second));
  }
  EXPECT_TRUE(throws<InputError>([] { lines_of("\xE9", {.encoding = "ascii", .encoding_key = "x.encoding"}); },
                                 "or correct x.encoding."));
  EXPECT_TRUE(throws<InputError>([] { lines_of("a", {.encoding = "klingon"}); }, "the encoding 'klingon' is unknown"));
}

TEST(RowReader, SplitsFieldsAsSpreadsheetsQuoteThem) {
  EXPECT_EQ(rows_of("a, b ,,c,,\n,,,\n\n \"d,\"\"e\"\"\" ,\"f\r\ng\"\n5\" disk,\"Weird Al\" Y", ','),
            (Words{"1|a|b||c", "4|d,\"e\"|f\ng", "6|5\" disk|\"Weird Al\" Y"}));
  EXPECT_EQ(rows_of("\ta b\t\"c\"\t\td", '\t'), Words{"1||a b|c||d"});
  EXPECT_EQ(rows_of("  a \t b \"c d\"  e ", blanks), Words{"1|a|b|c d|e"});
  EXPECT_TRUE(
      throws<InputError>([] { rows_of("a\nb,\"c\nd\n", ','); }, "a.csv:2: a quote opens in this row and is not"));
  EXPECT_TRUE(throws<InputError>([] { rows_of("\"a\nb,\"c\"\n", ','); }, "in the middle of a field on line 2"));
  EXPECT_TRUE(
      throws<InputError>([] { rows_of('"' + std::string(max_line_bytes + 9, '\n') + '"', ','); }, "not closed"));
}

TEST(Unicode, JoinsAndSplitsAccents) {
  if (to_nfd("é") == "é") GTEST_SKIP() << "built without utf8proc";
  EXPECT_EQ(to_nfd("Zoë"), "Zoe\u0308");
  EXPECT_EQ(to_nfc("Zoe\u0308"), "Zoë");
  EXPECT_EQ(to_nfc("\xE9"), "\xE9");
}

}  // namespace
}  // namespace tessera::test
