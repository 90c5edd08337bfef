#include <array>
#include <cmath>

#include <tessera/core/random.h>
#include <tessera/core/safetensors.h>

#include "support/support.h"

namespace tessera::test {
namespace {

TESSERA_DEVICE_SUITE(Safetensors);

TEST_P(Safetensors, EveryTypeAndLayoutComesBack) {
  const TemporaryFolder folder;
  const Tensor counts = arange(24, device()).as_strided({2, 3, 4}, {1, 2, 6});
  TensorMap tensors{{"scalar", ones({})}, {"nothing", zeros({0, 3})}};
  for (const DType dtype :
       {DType::float32, DType::float64, DType::bfloat16, DType::int32, DType::uint8, DType::boolean}) {
    tensors[to_string(dtype)] = counts.to(dtype);
  }
  save_safetensors(folder.path() / "a", tensors, {{"note", "é\n"}});
  const TensorMap loaded = load_safetensors(folder.path() / "a");
  EXPECT_EQ(loaded.size(), tensors.size());
  for (const auto& [name, tensor] : tensors) {
    EXPECT_EQ(loaded.at(name).dtype(), tensor.dtype());
    EXPECT_TRUE(same(loaded.at(name), tensor));
  }
  EXPECT_EQ(SafetensorsFile(folder.path() / "a").metadata().at("note"), "é\n");
}

TEST_P(Safetensors, LargeTensorsStreamInPiecesAndByRows) {
  const TemporaryFolder folder;
  const Tensor large = arange(9'000'000, device()).as_strided({9000, 1000}, {1000, 1});
  save_safetensors(folder.path() / "a", {{"w", large}});
  const SafetensorsFile file(folder.path() / "a");
  const Tensor rows = empty({8997, 1000}, large.options());
  file.read_rows_into("w", 3, rows);
  EXPECT_TRUE(same(rows.as_strided({8997}, {1000}, 999), large.as_strided({8997}, {1000}, 3999)));
  EXPECT_TRUE(throws<InputError>([&] { file.read_rows_into("w", 4, rows); }, "needed from row 4 on"));
  EXPECT_TRUE(throws<InputError>([&] { file.read_into("w", rows); }, "has the shape [9000, 1000]"));
  EXPECT_TRUE(throws<InputError>([&] { file.read("v"); }, "there is no tensor 'v'"));
}

TEST(SafetensorsFile, Float16IsReadAsFloat32) {
  const TemporaryFolder folder;
  const std::string header = R"({"a":{"dtype":"F16","shape":[4,2],"data_offsets":[0,16]}})";
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  const auto values = std::bit_cast<std::array<char, 16>>(
      std::array<uint16_t, 8>{0x3c00, 0xc100, 0x7bff, 0x0400, 0x83ff, 0x0001, 0xfc00, 0x7e00});
  const SafetensorsFile file(
      folder.write("a", std::string(length.data(), 8) + header + std::string(values.data(), 16)));
  const std::vector<double> expected{1, -2.5, 65504, 0x1p-14, -1023 * 0x1p-24, 0x1p-24, -HUGE_VAL, NAN};
  EXPECT_EQ(file.read("a").dtype(), DType::float32);
  EXPECT_TRUE(same(file.read("a"), doubles(expected, {4, 2})));
  const Tensor last = empty({1, 2});
  file.read_rows_into("a", 3, last);
  EXPECT_TRUE(same(last, doubles({-HUGE_VAL, NAN}, {1, 2})));
}

TEST(SafetensorsFile, DamageIsNamed) {
  const TemporaryFolder folder;
  const auto refused = [&](const std::string& header, const std::string& cause) {
    const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
    const auto path = folder.write("bad", std::string(length.data(), 8) + header + "12345678");
    return throws<InputError>([&] { load_safetensors(path); }, cause);
  };
  EXPECT_TRUE(refused("{", "not JSON"));
  EXPECT_TRUE(refused("[]", "not a JSON object"));
  EXPECT_TRUE(refused(std::string(100'000, '['), "nested too deeply"));
  EXPECT_TRUE(refused(R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,12]}})", "may be truncated"));
  EXPECT_TRUE(refused(R"({"a":{"dtype":"F32","shape":[3],"data_offsets":[0,8]}})", "not the size of float32[3]"));
  EXPECT_TRUE(refused(R"({"a":{"dtype":"F32","shape":[-2],"data_offsets":[0,8]}})", "not a count"));
  EXPECT_TRUE(refused(R"({"a":{"dtype":"C64","shape":[1],"data_offsets":[0,8]}})", "the type C64"));
  EXPECT_TRUE(throws<InputError>([&] { load_safetensors(folder.write("text", "not a header")); }, "not a safetensors"));
  EXPECT_TRUE(throws<InputError>([&] { load_safetensors(folder.write("zip", "PK\3\4 and so on")); }, "a zip archive"));
  EXPECT_TRUE(throws<InputError>([&] { load_safetensors(folder.path() / "none"); }, "none: cannot open it"));
}

TEST(SafetensorsFile, RefusesMoreThanTheMemoryHoldsByTheFilesName) {
  const TemporaryFolder folder;
  const std::string header = R"({"a":{"dtype":"U8","shape":[4398046511104],"data_offsets":[0,4398046511104]}})";
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  const auto sparse = folder.write("huge", std::string(length.data(), 8) + header);
  std::filesystem::resize_file(sparse, 8 + header.size() + (uintmax_t{1} << 42));
  EXPECT_TRUE(throws<InputError>([&] { load_safetensors(sparse); }, "huge: 'a' needs 4.00 TiB of memory"));
}

}  // namespace
}  // namespace tessera::test
