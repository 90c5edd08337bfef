#include <tessera/train/files/npy.h>

#include "npy_sample.h"
#include "support/support.h"

namespace tessera::test {
namespace {

using namespace std::string_literals;
using Words = std::vector<std::string>;

TEST(NpyFile, ReadsEveryTypeAndOrder) {
  const TemporaryFolder folder;
  const std::pair<std::string, Words> cases[] = {
      {to_npy("'<f4'", "(2,)", bytes_of<float>({1.5, -2})), {"1.5", "-2"}},
      {to_npy("'<f8'", "()", bytes_of<double>({0.1})), {"0.1"}},
      {to_npy("'<f2'", "(4,)", bytes_of<uint16_t>({0x3E00, 0xFBFF, 0x0200, 0x7C00})),
       {"1.5", "-65504", "3.0517578125e-05", "inf"}},
      {to_npy("'>f4'", "(1L,)", "\x3F\xC0\0\0"s), {"1.5"}},
      {to_npy("'>i2'", "(2,)", "\xFF\xFE\1\0"s), {"-2", "256"}},
      {to_npy("'|u1'", "(1,)", "\xFF"), {"255"}},
      {to_npy("'|b1'", "(1,)", "\1"), {"1"}},
      {to_npy("'<i8'", "(1,)", bytes_of<int64_t>({INT64_MAX})), {"9223372036854775807"}},
      {to_npy("'|i1'", "(2, 3)", "\1\4\2\5\3\6", true), {"1", "2", "3", "4", "5", "6"}},
      {to_npy("'<U2'", "(2,)", bytes_of<char32_t>({U'é', 0, U'火', U'a'})), {"é", "火a"}},
      {to_npy("'|S3'", "(1,)", "07\0"s), {"07"}},
      {to_npy("'<f4'", "(0, 99999999999999)", ""), {}},
  };
  for (const auto& [bytes, expected] : cases) {
    const NpyFile file(folder.write("a.npy", bytes));
    Words elements;
    for (int64_t index = 0; index < file.size(); ++index) elements.push_back(file.spelled(index));
    EXPECT_EQ(elements, expected) << file.summary();
  }
  for (const std::string& bytes : {to_npy("'<f4'", "(2, 2)", bytes_of<float>({1, 2, 3, 4})),
                                   to_npy("'<f8'", "(2, 2)", bytes_of<double>({1, 3, 2, 4}), true)}) {
    std::vector<float> row(2);
    NpyFile(folder.write("a.npy", bytes)).read(2, row);
    EXPECT_EQ(row, (std::vector<float>{3, 4}));
  }
}

TEST(NpyFile, SaysWhyItRefusesAFile) {
  const TemporaryFolder folder;
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is not a .npy file"},
      {"PK\3\4", "as numpy.savez and torch.save write"},
      {"\x93NUMPY\4\0\0\0\0\0"s, "version 4"},
      {"\x93NUMPY\2\0\0\0\0\1"s, "larger than the limit of 64.00 KiB"},
      {"\x93NUMPY\1\0\2\0{}"s, "its header has no 'descr'"},
      {to_npy("'|O'", "(1,)", ""), "pickled Python objects"},
      {to_npy("[('a', '<i4')]", "(1,)", ""), "it holds records"},
      {to_npy("'<c8'", "(1,)", ""), "its type '<c8'"},
      {to_npy("'<f4'", "(-1,)", ""), "its shape has '-1'"},
      {to_npy("'<f4'", "(2,)", "1234"), "cut short: 4 bytes are too few for '<f4' [2]"},
      {to_npy("'<f4'", "(4294967296, 4294967296)", ""), "cut short"},
      {to_npy("'|u1'", "(1,)", "12"), "several arrays"},
  };
  for (const auto& fault : cases) {
    EXPECT_TRUE(throws<InputError>([&] { NpyFile{folder.write("a.npy", fault.first)}; }, fault.second));
  }
}

}  // namespace
}  // namespace tessera::test
