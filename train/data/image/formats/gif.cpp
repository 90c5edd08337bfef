#include <algorithm>
#include <memory>
#include <utility>

#if TESSERA_WITH_GIF
#include <gif_lib.h>
#endif

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>

namespace tessera::formats {

#if TESSERA_WITH_GIF
namespace {

/// Reads a file up to the end of its first frame. giflib's `DGifSlurp` would hold every frame.
class GifReader {
 public:
  explicit GifReader(Bytes bytes) : rest_(bytes) {
    int error = 0;
    file_.reset(DGifOpen(this, feed, &error));
    if (!file_) refuse(error);
    for (GifRecordType record = next_record(); record != IMAGE_DESC_RECORD_TYPE; record = next_record()) {
      require<InputError>(record == EXTENSION_RECORD_TYPE, "it has no pixels");
      read_extension();
    }
    check(DGifGetImageDesc(file_.get()));
  }
  GifReader(const GifReader&) = delete;
  GifReader& operator=(const GifReader&) = delete;

  /// A frame may cover only a part of the screen, or reach beyond it.
  Image first_frame(const DecodeOptions& options) {
    const GifImageDesc& frame = file_->Image;
    require_usable_size(frame.Height, frame.Width, options);
    const int height = std::max(file_->SHeight, frame.Top + frame.Height);
    const int width = std::max(file_->SWidth, frame.Left + frame.Width);
    require_usable_size(height, width, options);

    Image indices(height, width, 1);
    std::ranges::fill(indices.pixels, std::max(control_.TransparentColor, 0));
    const auto read_rows = [&](int first, int step) {
      for (int row = first; row < frame.Height; row += step) {
        check(DGifGetLine(file_.get(), indices.at(frame.Top + row, frame.Left), frame.Width));
      }
    };
    read_rows(0, frame.Interlace ? 8 : 1);
    for (int step = 8; frame.Interlace && step > 1; step /= 2) read_rows(step / 2, step);

    const std::array<Colour, 256> colours = palette(options.background);
    Image image(height, width, 3);
    uint8_t* to = image.at(0);
    for (const uint8_t index : indices.pixels) to = std::ranges::copy(colours[index], to).out;
    return image;
  }

 private:
  struct Close {
    void operator()(GifFileType* file) const { DGifCloseFile(file, nullptr); }
  };

  static int feed(GifFileType* file, GifByteType* to, int wanted) {
    auto& reader = *static_cast<GifReader*>(file->UserData);
    const size_t count = std::min<size_t>(wanted, reader.rest_.size());
    reader.cut_short_ = std::cmp_less(count, wanted);
    std::copy_n(reader.rest_.data(), count, to);
    reader.rest_ = reader.rest_.subspan(count);
    return static_cast<int>(count);
  }

  [[noreturn]] void refuse(int error) const {
    require<InputError>(!cut_short_, "the GIF data is cut short");
    const char* reason = GifErrorString(error);
    fail<InputError>("bad GIF data ({})", std::string_view(reason != nullptr ? reason : "no reason given"));
  }

  void check(int status) const {
    if (status != GIF_OK) refuse(file_->Error);
  }

  GifRecordType next_record() {
    GifRecordType record{};
    check(DGifGetRecordType(file_.get(), &record));
    return record;
  }

  void read_extension() {
    int code = 0;
    GifByteType* block = nullptr;  // its size, and then its content
    check(DGifGetExtension(file_.get(), &code, &block));
    if (code == GRAPHICS_EXT_FUNC_CODE && block != nullptr) DGifExtensionToGCB(block[0], block + 1, &control_);
    while (block != nullptr) check(DGifGetExtensionNext(file_.get(), &block));
  }

  /// An index that the file gives no colour is that level of grey.
  std::array<Colour, 256> palette(Colour background) const {
    const ColorMapObject* map = file_->Image.ColorMap != nullptr ? file_->Image.ColorMap : file_->SColorMap;
    std::array<Colour, 256> colours{};
    for (int index = 0; index < std::ssize(colours); ++index) {
      colours[index].fill(index);
      if (map == nullptr || index >= map->ColorCount) continue;
      colours[index] = {map->Colors[index].Red, map->Colors[index].Green, map->Colors[index].Blue};
    }
    if (control_.TransparentColor != NO_TRANSPARENT_COLOR) colours[control_.TransparentColor] = background;
    return colours;
  }

  Bytes rest_;
  bool cut_short_ = false;
  GraphicsControlBlock control_{.TransparentColor = NO_TRANSPARENT_COLOR};
  std::unique_ptr<GifFileType, Close> file_;
};

}  // namespace

Image decode_gif(Bytes bytes, const DecodeOptions& options) { return GifReader(bytes).first_frame(options); }
#else
Image decode_gif(Bytes, const DecodeOptions&) { refuse_without_library("GIF", "libgif"); }
#endif

}  // namespace tessera::formats
