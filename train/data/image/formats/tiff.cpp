#include <algorithm>
#include <cstdio>
#include <memory>
#include <utility>

#if TESSERA_WITH_TIFF
#include <tiffio.h>
#endif

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {

#if TESSERA_WITH_TIFF
namespace {

/// Owns libtiff's state, feeds it from memory, and turns its errors into exceptions.
class TiffReader {
 public:
  explicit TiffReader(Bytes bytes) : bytes_(bytes) {
    const std::unique_ptr<TIFFOpenOptions, void (*)(TIFFOpenOptions*)> options(TIFFOpenOptionsAlloc(),
                                                                               TIFFOpenOptionsFree);
    TIFFOpenOptionsSetErrorHandlerExtR(options.get(), note_error, this);
    TIFFOpenOptionsSetWarningHandlerExtR(options.get(), note_warning, this);
    const auto write = [](thandle_t, void*, tmsize_t) -> tmsize_t { return 0; };
    const auto close = [](thandle_t) { return 0; };
    const auto size = [](thandle_t self) -> toff_t { return static_cast<TiffReader*>(self)->bytes_.size(); };
    const auto unmap = [](thandle_t, void*, toff_t) {};
    file_.reset(TIFFClientOpenExt("", "r", this, read, write, seek, close, size, map, unmap, options.get()));
    check(file_ != nullptr);
  }
  TiffReader(const TiffReader&) = delete;
  TiffReader& operator=(const TiffReader&) = delete;

  Image first_page(const DecodeOptions& options) {
    const auto height = field<uint32_t>(TIFFTAG_IMAGELENGTH);
    const auto width = field<uint32_t>(TIFFTAG_IMAGEWIDTH);
    require_usable_size(height, width, options);
    require_supported(int64_t{height} * width);
    const uint16_t alpha = pass_alpha_through();

    // Asked for the file's own orientation, libtiff leaves the rows as they are. It could mirror, but not transpose.
    const auto orientation = field<uint16_t>(TIFFTAG_ORIENTATION);
    std::vector<uint32_t> raster(size_t{height} * width);
    message_[0] = '\0';
    const int read = TIFFReadRGBAImageOriented(file_.get(), width, height, raster.data(), orientation, /*stop=*/1);
    check(read != 0 && !garbled_);

    Image image(height, width, 3);
    uint8_t* to = image.at(0);
    for (const uint32_t pixel : raster) {
      const uint32_t cover = alpha == EXTRASAMPLE_UNSPECIFIED ? 255 : TIFFGetA(pixel);
      const uint32_t weight = alpha == EXTRASAMPLE_ASSOCALPHA ? 255 : cover;
      for (int channel = 0; channel < 3; ++channel) {
        const uint32_t mixed = (pixel >> 8 * channel & 255) * weight + options.background[channel] * (255 - cover);
        *to++ = std::min((mixed + 127) / 255, 255U);
      }
    }
    return oriented(std::move(image), orientation);
  }

 private:
  struct Close {
    void operator()(TIFF* file) const { TIFFClose(file); }
  };

  static tmsize_t read(thandle_t self, void* to, tmsize_t wanted) {
    auto& reader = *static_cast<TiffReader*>(self);
    const Bytes rest = reader.bytes_.subspan(std::min<toff_t>(reader.position_, reader.bytes_.size()));
    const tmsize_t count = std::min(wanted, std::ssize(rest));
    std::copy_n(rest.data(), count, static_cast<uint8_t*>(to));
    reader.position_ += count;
    return count;
  }

  static toff_t seek(thandle_t self, toff_t offset, int origin) {
    auto& reader = *static_cast<TiffReader*>(self);
    reader.position_ = offset + (origin == SEEK_SET ? 0 : origin == SEEK_CUR ? reader.position_ : reader.bytes_.size());
    return reader.position_;
  }

  static int map(thandle_t self, void** start, toff_t* size) {
    const Bytes bytes = static_cast<TiffReader*>(self)->bytes_;
    *start = const_cast<uint8_t*>(bytes.data());
    *size = bytes.size();
    return 1;
  }

  /// The first error is the cause of the others.
  [[gnu::format(printf, 4, 0)]] static int note_error(TIFF*, void* self, const char*, const char* format,
                                                      va_list values) {
    auto& reader = *static_cast<TiffReader*>(self);
    if (reader.message_[0] == '\0') std::vsnprintf(reader.message_, sizeof reader.message_, format, values);
    return 1;
  }

  /// Where the pixels of a JPEG strip are missing, libjpeg only warns.
  [[gnu::format(printf, 4, 0)]] static int note_warning(TIFF* file, void* self, const char* module, const char* format,
                                                        va_list values) {
    if (module == nullptr || std::string_view(module) != "JPEGLib") return 1;
    static_cast<TiffReader*>(self)->garbled_ = true;
    return note_error(file, self, module, format, values);
  }

  void check(bool sound) const {
    require<InputError>(sound, "the TIFF data is damaged or cut short ({})", std::string_view(message_));
  }

  template <class Value>
  Value field(uint32_t tag) const {
    Value value{};
    TIFFGetFieldDefaulted(file_.get(), tag, &value);
    return value;
  }

  void require_supported(int64_t pixels) const {
    char reason[1024]{};
    const bool known = TIFFRGBAImageOK(file_.get(), reason) != 0;
    require<InputError>(known, "this kind of TIFF is not supported ({})", std::string_view(reason));
    require<InputError>(field<uint16_t>(TIFFTAG_SAMPLEFORMAT) != SAMPLEFORMAT_INT,
                        "this kind of TIFF is not supported (its samples have a sign)");
    // libtiff holds a strip or a tile at a time, and their sizes are the header's to choose.
    constexpr uint64_t most_per_pixel = 32;
    constexpr uint64_t usual_tile = 1 << 25;
    const uint64_t piece = TIFFIsTiled(file_.get()) != 0 ? TIFFTileSize64(file_.get()) : TIFFStripSize64(file_.get());
    require<InputError>(piece <= most_per_pixel * pixels + usual_tile,
                        "its TIFF tiles of {} bytes are far too large for {} pixels", piece, pixels);
  }

  /// Returns what the first extra sample means. Told that colours are multiplied by it already, libtiff leaves them be.
  uint16_t pass_alpha_through() {
    uint16_t count = 0;
    const uint16_t* stored = nullptr;
    TIFFGetFieldDefaulted(file_.get(), TIFFTAG_EXTRASAMPLES, &count, &stored);
    if (count == 0) return EXTRASAMPLE_UNSPECIFIED;
    std::vector<uint16_t> meanings(stored, stored + count);
    const uint16_t alpha = std::exchange(meanings.front(), EXTRASAMPLE_ASSOCALPHA);
    TIFFSetField(file_.get(), TIFFTAG_EXTRASAMPLES, count, meanings.data());
    return alpha;
  }

  Bytes bytes_;
  toff_t position_ = 0;
  char message_[200]{};
  bool garbled_ = false;
  std::unique_ptr<TIFF, Close> file_;
};

}  // namespace

Image decode_tiff(Bytes bytes, const DecodeOptions& options) { return TiffReader(bytes).first_page(options); }
#else
Image decode_tiff(Bytes, const DecodeOptions&) { refuse_without_library("TIFF", "libtiff"); }
#endif

}  // namespace tessera::formats
