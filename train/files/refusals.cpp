#include <tessera/core/allocator.h>
#include <tessera/core/error.h>
#include <tessera/train/files/refusals.h>

namespace tessera {
namespace {

struct KnownForm {
  std::string_view name;
  std::string_view mark;
  size_t offset = 0;
};

/// The first that fits counts.
constexpr KnownForm known_forms[] = {
    {"a tar archive", "ustar", 257},
    {"a DICOM image", "DICM", 128},
    {"a zip archive", "PK\3\4"},
    {"a 7-Zip archive", "7z\xBC\xAF"},
    {"a RAR archive", "Rar!\x1A"},
    {"compressed by gzip", "\x1F\x8B"},
    {"compressed by bzip2", "1AY&SY", 4},
    {"compressed by xz", "\3757zXZ"},
    {"compressed by Zstandard", "\x28\xB5\x2F\xFD"},
    {"a Parquet table", "PAR1"},
    {"an Arrow table", "ARROW1"},
    {"an SQLite database", "SQLite format 3"},
    {"an LMDB database", "\xDE\xC0\xEF\xBE", 16},
    {"an HDF5 file", "\x89HDF"},
    {"a MATLAB file", "MATLAB "},
    {"a NumPy array", "\x93NUMPY"},
    {"a RecordIO file", "\x0A\x23\xD7\xCE"},
    {"a Python pickle", "\x80\x02"},
    {"a Python pickle", "\x80\x03"},
    {"a Python pickle", "\x80\x04"},
    {"a Python pickle", "\x80\x05"},
    {"a safetensors file", {"\0\0\0\0{\"", 6}, 4},
    {"a JPEG image", "\xFF\xD8\xFF"},
    {"a PNG image", "\x89PNG"},
    {"a JPEG 2000 image", "jP  \r\n", 4},
    {"a JPEG 2000 image", "\xFF\x4F\xFF\x51"},
    {"a JPEG XL image", "JXL \r\n", 4},
    {"a JPEG XL image", "\xFF\x0A"},
    {"a HEIC image", "ftyphei", 4},
    {"a HEIC image", "ftypmif1", 4},
    {"a video", "ftyp", 4},
    {"a video", "\x1A\x45\xDF\xA3"},
    {"a video", "AVI LIST", 8},
    {"a Photoshop image", "8BPS"},
    {"an OpenEXR image", "v/1\1"},
    {"a QOI image", "qoif"},
    {"a Windows icon", {"\0\0\1\0", 4}},
    {"a PBM image", "P1\n"},
    {"a PBM image", "P4\n"},
    {"a PAM image", "P7\n"},
    {"an SVG drawing", "<svg"},
    {"a PDF document", "%PDF-"},
    {"a Git LFS pointer", "version https://git-lfs"},
    {"XML", "<?xml"},
    {"a web page", "<!"},
    {"a web page", "<html"},
    {"JSON", "{\""},
    {"JSON", "{\n"},
    {"JSON", "{\r"},
    {"JSON", "[{"},
    {"JSON", "[["},
    {"JSON", "[\""},
    {"JSON", "[\n"},
    {"JSON", "[\r"},
};

}  // namespace

std::string_view known_form(std::string_view start) {
  for (const auto& [name, mark, offset] : known_forms) {
    if (start.size() > offset && start.substr(offset).starts_with(mark)) return name;
  }
  return {};
}

std::string other_form(std::string_view start, std::string_view wanted) {
  const std::string_view form = known_form(start);
  return text("it is {}{}not {}", form, form.empty() ? "" : ", ", wanted);
}

void require_memory_for(int64_t count, int64_t bytes_each, std::string_view what) {
  constexpr int64_t trifle = 64 << 20;  // not worth a question to the system
  if (count <= trifle / bytes_each) return;
  const int64_t available = available_memory(Device::cpu());
  require<InputError>(count <= available / bytes_each, "its {} {} need {} of memory, but {} is available", count, what,
                      format_bytes(count > INT64_MAX / bytes_each ? INT64_MAX : count * bytes_each),
                      format_bytes(available));
}

}  // namespace tessera
