#include <algorithm>
#include <bit>
#include <cstdio>
#include <new>
#include <utility>

// clang-format off: jerror.h needs jpeglib.h first
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <tessera/core/error.h>
#include <tessera/train/data/image/formats/formats.h>
#include <tessera/train/data/image/gpu/jpeg_engines.h>

namespace tessera::formats {
namespace {

/// Each scan of a progressive file is a pass over all pixels, and costs the file a few bytes. Encoders write about ten.
constexpr int max_scans = 500;

/// Where pixels are missing or garbled, libjpeg only warns, and guesses. Its other warnings are of harmless quirks.
bool spoils_pixels(int code) {
  return code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
}

/// Whether the scans so far have held every bit of every channel, and the last of them is read to its end.
bool has_all_scans(const jpeg_decompress_struct& state) {
  if (state.input_iMCU_row < state.total_iMCU_rows) return false;
  for (int channel = 0; channel < state.num_components; ++channel) {
    if (state.comp_info[channel].quant_table == nullptr) return false;  // its first scan sets that
    if (state.progressive_mode != 0 && std::ranges::count(state.coef_bits[channel], 0) < DCTSIZE2) return false;
  }
  return true;
}

/// Owns libjpeg's state, and turns its errors into exceptions.
class Decompressor {
 public:
  Decompressor() {
    state_.err = jpeg_std_error(&errors_);
    state_.client_data = this;
    errors_.error_exit = escape;
    errors_.emit_message = on_message;
    run([](j_decompress_ptr state) { jpeg_create_decompress(state); });
    state_.progress = &monitor_;
  }
  ~Decompressor() { jpeg_destroy_decompress(&state_); }
  Decompressor(const Decompressor&) = delete;
  Decompressor& operator=(const Decompressor&) = delete;

  const jpeg_decompress_struct& operator*() const { return state_; }
  const jpeg_decompress_struct* operator->() const { return &state_; }

  template <class Calls>
  void run(const Calls& calls) {
    if (completes(escape_, [&] { calls(&state_); })) return;
    if (errors_.msg_code == JERR_OUT_OF_MEMORY) throw std::bad_alloc();  // which is no fault of the file
    require<InputError>(state_.input_scan_number <= max_scans, "the JPEG data has more than {} scans", max_scans);
    require<InputError>(!ran_out_, "the JPEG data is cut short");
    char message[JMSG_LENGTH_MAX];
    errors_.format_message(reinterpret_cast<j_common_ptr>(&state_), message);
    const bool unsupported = errors_.msg_code == JERR_SOF_UNSUPPORTED || errors_.msg_code == JERR_BAD_PRECISION;
    fail<InputError>("{} ({})", unsupported ? "this kind of JPEG is not supported" : "bad JPEG data",
                     std::string_view(message));
  }

  /// At the end of the file libjpeg makes up the closing marker, which is right if no more than that is missing.
  /// Arithmetic coding does not show whether it is.
  void require_all_pixels() const {
    require<InputError>(!ran_out_ || (has_all_scans(state_) && state_.arith_code == 0), "the JPEG data is cut short");
  }

 private:
  static void escape(j_common_ptr state) { std::longjmp(static_cast<Decompressor*>(state->client_data)->escape_, 1); }

  static void on_message(j_common_ptr state, int /*level*/) {
    if (state->err->msg_code == JWRN_JPEG_EOF) static_cast<Decompressor*>(state->client_data)->ran_out_ = true;
    if (spoils_pixels(state->err->msg_code)) escape(state);
  }

  static void on_progress(j_common_ptr state) {
    jpeg_decompress_struct& own = static_cast<Decompressor*>(state->client_data)->state_;
    if (own.input_scan_number > max_scans) escape(state);
    if (has_all_scans(own)) own.unread_marker = JPEG_EOI;  // whatever follows is then never looked at
  }

  jpeg_decompress_struct state_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr monitor_{.progress_monitor = on_progress};
  std::jmp_buf escape_{};
  bool ran_out_ = false;
};

Bytes find_exif(jpeg_saved_marker_ptr marker) {
  for (; marker != nullptr; marker = marker->next) {
    const Bytes data(marker->data, marker->data_length);
    if (begins_with(data, exif_heading)) return data;
  }
  return {};
}

/// libjpeg has other eighths too, but only these have fast inverse transforms.
unsigned reduction_of(int64_t side, const DecodeOptions& options) {
  return options.least_side
             ? std::bit_floor<unsigned>(std::clamp<int64_t>(side / std::max<int64_t>(*options.least_side, 1), 1, 8))
             : 1;
}

/// Whether the coded pixels lead to the closing marker, with no other on the way but restarts.
bool is_one_whole_scan(Bytes rest) {
  const std::string_view letters = to_letters(rest);
  for (size_t at = letters.find('\xFF'); at != std::string_view::npos && at + 1 < rest.size();
       at = letters.find('\xFF', at + 2)) {
    const uint8_t marker = rest[at + 1];
    if (marker != 0 && (marker & ~7) != JPEG_RST0) return marker == JPEG_EOI;
  }
  return false;
}

/// Whether it is the usual photograph. The engines tell of no damage, so they get no file that shows some.
bool suits_engines(const jpeg_decompress_struct& state) {
  if (state.jpeg_color_space != JCS_YCbCr || state.progressive_mode != 0 || state.arith_code != 0) return false;
  const auto area = [&](int channel) {
    return state.comp_info[channel].h_samp_factor * state.comp_info[channel].v_samp_factor;
  };
  return state.comps_in_scan == 3 && state.max_h_samp_factor <= 2 &&
         state.max_v_samp_factor <= state.max_h_samp_factor && area(1) == 1 && area(2) == 1 &&
         is_one_whole_scan({state.src->next_input_byte, state.src->bytes_in_buffer});
}

/// A JPEG file holds each ink inverted, as the share of light that it lets through.
Image from_inks(const Image& inks) {
  Image image(inks.height, inks.width, 3);
  uint8_t* to = image.pixels.data();
  for (const uint8_t* from = inks.at(0); from != inks.at(inks.height); from += 4) {
    for (int channel = 0; channel < 3; ++channel) *to++ = (from[channel] * from[3] + 127) / 255;
  }
  return image;
}

}  // namespace

Image decode_jpeg(Bytes bytes, const DecodeOptions& options) {
  Decompressor jpeg;
  jpeg.run([&](j_decompress_ptr state) {
    jpeg_mem_src(state, bytes.data(), bytes.size());
    jpeg_save_markers(state, JPEG_APP0 + 1, 0xFFFF);
    jpeg_read_header(state, TRUE);
  });
  require_usable_size(jpeg->image_height, jpeg->image_width, options);
  require<InputError>(jpeg->out_color_space != JCS_UNKNOWN, "the JPEG data has {} channels of no known meaning",
                      jpeg->num_components);

  jpeg.run([&](j_decompress_ptr state) {
    state->scale_denom = reduction_of(std::min(state->image_height, state->image_width), options);
    jpeg_calc_output_dimensions(state);
  });
  if (options.device.is_cuda() && jpeg->scale_denom > 1 && suits_engines(*jpeg)) {
    const ReducedJpeg file{bytes, static_cast<int>(jpeg->image_height), static_cast<int>(jpeg->image_width),
                           static_cast<int>(jpeg->scale_denom)};
    if (std::optional<Image> decoded = decode_on_engines(options.device, file))
      return upright(std::move(*decoded), find_exif(jpeg->marker_list));
  }

  Image image(jpeg->output_height, jpeg->output_width, jpeg->num_components);
  jpeg.run([&](j_decompress_ptr state) {
    jpeg_start_decompress(state);
    while (state->output_scanline < state->output_height) {
      JSAMPROW row = image.at(state->output_scanline);
      jpeg_read_scanlines(state, &row, 1);
    }
  });
  jpeg.require_all_pixels();
  if (jpeg->out_color_space == JCS_CMYK) image = from_inks(image);
  return upright(std::move(image), find_exif(jpeg->marker_list));
}

}  // namespace tessera::formats
