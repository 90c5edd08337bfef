#include <png.h>
#include <sys/resource.h>
#include <zlib.h>

#include <tessera/train/data/image/codec.h>

#include "train/data/samples.h"
#include "train/files/npy_sample.h"

namespace tessera::test {
namespace {

using namespace std::string_literals;

TEST(Jpeg, DecodesGreyAndColourBaselineAndProgressive) {
  for (const int64_t channels : {1, 3}) {
    for (const bool progressive : {false, true}) {
      const Image image = gradient(37, 53, channels);
      EXPECT_TRUE(alike(decode(to_jpeg(image, {.progressive = progressive})), image, 3));
    }
  }
}

TEST(Jpeg, IsDecodedAtTheLeastPartThatKeepsEnoughPixels) {
  const Image image = gradient(96, 160, 3);
  for (const bool progressive : {false, true}) {
    const std::string file = to_jpeg(image, {.progressive = progressive});
    for (const auto& [least, part] : {std::pair{200, 1}, {49, 1}, {48, 2}, {25, 2}, {24, 4}, {12, 8}, {1, 8}}) {
      const Image expected = resize(image, whole(image), 96 / part, 160 / part);
      EXPECT_TRUE(alike(decode(file, {.least_side = least}), expected, 4)) << least;
    }
    EXPECT_TRUE(throws<InputError>([&] { decode(file.substr(0, file.size() - 40), {.least_side = 1}); }, "cut short"));
  }
}

TEST(Jpeg, MultipliesInksIntoColour) {
  EXPECT_TRUE(alike(decode(to_jpeg(image_of(1, 1, 4, {255, 128, 0, 200}))), image_of(1, 1, 3, {200, 100, 0}), 1));
}

std::string exif_block(char orientation, bool little_endian) {
  return little_endian ? "II*\0\10\0\0\0\1\0\x12\1\3\0\1\0\0\0"s + orientation + "\0\0\0"s
                       : "MM\0*\0\0\0\10\0\1\1\x12\0\3\0\0\0\1\0"s + orientation + "\0\0"s;
}

TEST(Jpeg, ComesOutUprightInEveryOrientation) {
  const Image stored = image_of(2, 3, 1, {10, 20, 30, 40, 50, 60});
  const Pixels shown[] = {{10, 20, 30, 40, 50, 60}, {30, 20, 10, 60, 50, 40}, {60, 50, 40, 30, 20, 10},
                          {40, 50, 60, 10, 20, 30}, {10, 40, 20, 50, 30, 60}, {40, 10, 50, 20, 60, 30},
                          {60, 30, 50, 20, 40, 10}, {30, 60, 20, 50, 10, 40}};
  for (char code = 1; code <= 8; ++code) {
    for (const bool little_endian : {false, true}) {
      const Image expected = image_of(code < 5 ? 2 : 3, code < 5 ? 3 : 2, 1, shown[code - 1]);
      EXPECT_TRUE(alike(decode(to_jpeg(stored, {.exif = exif_block(code, little_endian)})), expected, 2)) << +code;
    }
  }
}

TEST(Jpeg, IgnoresDamagedExif) {
  const Image stored = gradient(2, 3, 1);
  for (const std::string& exif : {exif_block(9, true), exif_block(6, true).substr(0, 15), "II*\0\xFF\xFF\xFF\xFF"s}) {
    EXPECT_TRUE(alike(decode(to_jpeg(stored, {.exif = exif})), stored, 2));
  }
}

TEST(Jpeg, RefusesDataThatWouldComeOutGarbled) {
  std::string file = to_jpeg(gradient(40, 30, 1));
  constexpr size_t scan_header_bytes = 10;
  file.insert(file.find("\xFF\xDA") + scan_header_bytes, "\xFF\0\xFF\0\xFF\0"s);  // no code is all ones
  EXPECT_TRUE(throws<InputError>([&] { decode(file); }, "bad Huffman code"));
}

TEST(Jpeg, RefusesEndlessScans) {
  std::string file = to_jpeg(gradient(8, 8, 1), {.progressive = true});
  const size_t first = file.find("\xFF\xDA");
  const std::string scan = file.substr(first, file.find("\xFF\xC4", first) - first);
  for (int copy = 0; copy < 500; ++copy) file.insert(first, scan);
  EXPECT_TRUE(throws<InputError>([&] { decode(file); }, "more than 500 scans"));
}

std::string png_chunk(const std::string& name, const std::string& content) {
  const std::string body = name + content;
  return big_endian(content.size()) + body +
         big_endian(crc32_z(0, reinterpret_cast<const Bytef*>(body.data()), body.size()));
}

TEST(Png, ReadsItsOrientationButInflatesNoText) {
  const Pixels letters(7'000'000, 'a');
  std::string packed(10'000, '\0');
  uLongf size = packed.size();
  ASSERT_EQ(compress(reinterpret_cast<Bytef*>(packed.data()), &size, letters.data(), letters.size()), Z_OK);
  std::string chunks = png_chunk("eXIf", exif_block(3, false));
  for (int copy = 0; copy < 40; ++copy) chunks += png_chunk("zTXt", "Comment\0\0"s + packed.substr(0, size));
  constexpr size_t header_bytes = 33;
  const std::string file = to_png(1, 2, {10, 20}).insert(header_bytes, chunks);

  const auto peak_kilobytes = [] {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss;
  };
  const auto before = peak_kilobytes();
  EXPECT_TRUE(alike(decode(file), image_of(1, 2, 1, {20, 10})));
  EXPECT_LT(peak_kilobytes() - before, 50'000);
}

TEST(Png, IsWrittenOnlyFromGreyOrColour) {
  EXPECT_TRUE(throws([] { encode_png(Image(2, 2, 2)); }, "has 2 channels"));
}

TEST(Png, ScalesEveryDepthToEightBits) {
  for (const bool interlaced : {false, true}) {
    for (const int depth : {1, 2, 4, 8}) {
      const uint8_t white = (1 << depth) - 1;
      const uint8_t step = 255 / white;
      EXPECT_TRUE(alike(decode(to_png(2, 2, {0, 1, white, 0}, {.depth = depth, .interlaced = interlaced})),
                        image_of(2, 2, 1, {0, step, 255, 0})));
    }
    const PngStyle deep{.colour_type = PNG_COLOR_TYPE_RGB, .depth = 16, .interlaced = interlaced};
    EXPECT_TRUE(alike(decode(to_png(1, 1, {1, 2, 128, 0, 255, 255}, deep)), image_of(1, 1, 3, {1, 128, 255})));
  }
}

TEST(Png, LaysTransparencyOverTheBackground) {
  const DecodeOptions blue{.background = {0, 0, 200}};
  const Image expected = image_of(1, 3, 3, {100, 100, 100, 50, 50, 150, 0, 0, 200});
  const Pixels colour = {100, 100, 100, 255, 100, 100, 100, 128, 100, 100, 100, 0};
  EXPECT_TRUE(alike(decode(to_png(1, 3, colour, {.colour_type = PNG_COLOR_TYPE_RGBA}), blue), expected));
  const Pixels grey = {100, 255, 100, 128, 100, 0};
  EXPECT_TRUE(alike(decode(to_png(1, 3, grey, {.colour_type = PNG_COLOR_TYPE_GA}), blue), expected));
  const PngStyle indexed{.colour_type = PNG_COLOR_TYPE_PALETTE,
                         .depth = 2,
                         .palette = {{9, 9, 9}, {100, 100, 100}, {100, 100, 100}},
                         .palette_alpha = {0, 128}};
  EXPECT_TRUE(alike(decode(to_png(1, 3, {2, 1, 0}, indexed), blue), expected));
}

TEST(Netpbm, ReadsTextAndBinaryOfAnyDepth) {
  const Image grey = image_of(1, 3, 1, {10, 0, 255});
  EXPECT_TRUE(alike(decode("P5 3 1 255\n\n\0\xFF"s), grey));
  EXPECT_TRUE(alike(decode("P5 3 1 255\r\n\0\xFF"s), grey));
  EXPECT_TRUE(alike(decode("P5\r\n3 1\r\n255\r\n\n\0\xFF"s), grey));
  EXPECT_TRUE(alike(decode("P5 3 1 65535\n\n\n\0\0\xFF\xFF"s), grey));
  EXPECT_TRUE(alike(decode("P2\n# 7 by 7\n3 1\n51\n2 0 51"), grey));
  EXPECT_TRUE(alike(decode("P3 1 1 255 1 2 3\n"), image_of(1, 1, 3, {1, 2, 3})));
  EXPECT_TRUE(alike(decode("P6 1 1 255\n\1\2\3"), image_of(1, 1, 3, {1, 2, 3})));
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
}

bool lacks_library_for(const std::string& file) {
  return throws<InputError>([&] { decode(file); }, "this build has no");
}

TEST(Decode, GivesThePixelsThatPillowDoes) {
  int compared = 0;
  for (const std::filesystem::path& path :
       std::filesystem::directory_iterator(source_path("tests/golden/files/images"))) {
    const std::string bytes = read_file(path);
    if (path.extension() == ".ppm" || lacks_library_for(bytes)) continue;
    const bool is_rounded = path.extension() == ".jpg" || path.extension() == ".avif" || path.filename() == "inks.tif";
    EXPECT_TRUE(alike(decode(bytes), read_image(path.string() + ".ppm"), is_rounded ? 1 : 0)) << path;
    EXPECT_TRUE(throws<InputError>([&] { decode(bytes, {.max_pixels = 29}); }, "more than data.max_pixels")) << path;
    // The first half of an animation may hold all of its first frame.
    const bool has_several = path.stem() == "animated" || path.stem() == "pages";
    EXPECT_TRUE(throws<InputError>([&] { decode(bytes.substr(0, has_several ? 60 : bytes.size() / 2)); }, "cut short"))
        << path;
    ++compared;
  }
  EXPECT_GE(compared, 6);
}

TEST(Gif, PlacesAnInterlacedFrameOnItsScreen) {
  // A screen of 2 x 4 with four greys. The frame is its right column, whose rows are stored as 0, 2, 1, 3.
  const std::string file =
      "GIF89a\2\0\4\0\x81\0\0"
      "\0\0\0\1\1\1\2\2\2\3\3\3"
      ",\1\0\0\0\1\0\4\0\x40"
      "\2\4\x1C\x43\x11\x05\0;"s;
  if (lacks_library_for(file)) GTEST_SKIP() << "built without libgif";
  EXPECT_TRUE(alike(with_channels(decode(file), 1), image_of(4, 2, 1, {0, 3, 0, 2, 0, 1, 0, 0})));
}

TEST(Jpeg, NeedsAllItsPixelsAndNothingAfterThem) {
  for (const bool progressive : {false, true}) {
    const std::string file = to_jpeg(gradient(40, 30, 3), {.progressive = progressive});
    const std::string pixels = file.substr(0, file.size() - 2);
    for (const std::string& tail : {""s, "\xFF"s, std::string(99, '\0'), "\xFF\xD8\xFF\xE0 more"s, "\xFF\x02 junk"s}) {
      EXPECT_TRUE(alike(decode(pixels + tail), decode(file))) << progressive << tail;
    }
    for (size_t size = 4; size < pixels.size(); ++size) {
      EXPECT_TRUE(throws<InputError>([&] { decode(pixels.substr(0, size)); }, "cut short")) << progressive << size;
    }
  }
}

TEST(Decode, RefusesAHeaderThatPromisesMoreThanTheMemory) {
  EXPECT_TRUE(throws<InputError>([] { decode("P5 1000000 1000000 255\n", {.max_pixels = 1'000'000'000'000}); },
                                 "its 1000000000000 pixels need"));
}

std::vector<std::string> one_file_of_each_format() {
  const Image image = gradient(40, 30, 1);
  return {to_jpeg(image), to_jpeg(image, {.progressive = true}), to_png(40, 30, image.pixels),
          "P5 30 40 255\n" + std::string(1200, 'x')};
}

TEST(Decode, RefusesAFileThatIsCutShort) {
  constexpr size_t trailer = 16;  // the end of a file may hold no pixels
  for (const std::string& file : one_file_of_each_format()) {
    for (size_t size = 4; size + trailer < file.size(); size += 7) {
      EXPECT_TRUE(throws<InputError>([&] { decode(file.substr(0, size)); }, "cut short")) << size;
    }
  }
}

TEST(Decode, RefusesMorePixelsThanTheLimit) {
  for (const std::string& file : one_file_of_each_format()) {
    EXPECT_EQ(decode(file, {.max_pixels = 1200}).height, 40);
    EXPECT_TRUE(throws<InputError>([&] { decode(file, {.max_pixels = 1199}); }, "30 x 40 pixels are more than"));
  }
}

TEST(Decode, NamesTheFileAndTheCause) {
  const TemporaryFolder folder;
  std::string damaged = to_png(40, 30, gradient(40, 30, 1).pixels);
  damaged[20] ^= 1;
  const std::pair<std::string, std::string> cases[] = {
      {"", "it is empty"},
      {"<html>", "it is a web page, not a JPEG, PNG, BMP, WebP, GIF, TIFF, AVIF, PGM or PPM image"},
      {"\0\0\0\x18"
       "ftypheic\0\0\0\0mif1heic"s,
       "it is a HEIC image, not"},
      {"\0\0\0\x0CjP  \r\n\x87\n"s, "it is a JPEG 2000 image, not"},
      {damaged, "bad PNG data"},
      {"\xFF\xD8\xFF\xD9", "bad JPEG data"},
      {"P5 0 0 255\n", "it has no pixels"},
      {"P2 1 1 0 0", "bad PGM or PPM data (white is 0"},
      {"P2 1 1 9 10", "bad PGM or PPM data (a sample is 10"},
      {"P2 1 x", "bad PGM or PPM data (a number was expected"},
      {"P2 99999999999", "bad PGM or PPM data (a number is too"}};
  for (const auto& [bytes, cause] : cases) {
    const auto path = folder.write("a.jpg", bytes);
    EXPECT_TRUE(throws<InputError>([&] { read_image(path); }, path.string() + ": cannot read the image: " + cause));
  }
  EXPECT_TRUE(
      throws<InputError>([&] { read_image(folder.path() / "b.jpg"); }, "b.jpg: cannot read the image: No such"));
}

}  // namespace
}  // namespace tessera::test
