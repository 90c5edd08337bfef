#include <cmath>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <sstream>

#include "support/support.h"

namespace tessera::test {

void OnEachDevice::SetUp() {
  if (device().is_cuda()) {
    TESSERA_SKIP_WITHOUT_GPU();
  }
}

namespace {

/// For large tensors this is several times faster than comparing their values.
bool have_equal_bytes(const Tensor& a, const Tensor& b) {
  if (a.dtype() != b.dtype() || a.numel() < 1 << 16) return false;
  const auto on_host = [](const Tensor& tensor) { return tensor.detach().to(Device::cpu()).contiguous(); };
  return std::memcmp(on_host(a).raw(), on_host(b).raw(), a.nbytes()) == 0;
}

}  // namespace

::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance) {
  if (!actual.defined() || !expected.defined() || actual.shape() != expected.shape()) {
    return ::testing::AssertionFailure() << text("got {}, expected {}", actual, expected);
  }
  if (tolerance == 0 && have_equal_bytes(actual, expected)) return ::testing::AssertionSuccess();
  const auto got = actual.to_vector<double>();
  const auto wanted = expected.to_vector<double>();
  double magnitude = 1;
  for (const double value : wanted) magnitude = std::isfinite(value) ? std::max(magnitude, std::abs(value)) : magnitude;
  for (size_t i = 0; i < got.size(); ++i) {
    if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
    if (std::abs(got[i] - wanted[i]) <= tolerance * magnitude) continue;
    return ::testing::AssertionFailure() << text("element {} of {} is {}, expected {} within {}", i, actual, got[i],
                                                 wanted[i], tolerance * magnitude);
  }
  return ::testing::AssertionSuccess();
}

TemporaryFolder::TemporaryFolder() {
  std::string pattern = std::filesystem::temp_directory_path() / "tessera-test-XXXXXX";
  require(mkdtemp(pattern.data()) != nullptr, "cannot create {}", pattern);
  path_ = pattern;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TemporaryFolder::write(const std::filesystem::path& name, std::string_view bytes) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << bytes;
  return file;
}

std::string read_file(const std::filesystem::path& path) {
  const std::ifstream file(path, std::ios::binary);
  require(file.is_open(), "cannot open {}", path);
  return (std::ostringstream() << file.rdbuf()).str();
}

std::filesystem::path source_path(const std::filesystem::path& relative) {
  const char* moved = std::getenv("TESSERA_SOURCE_DIR");
  return (moved != nullptr ? moved : TESSERA_SOURCE_DIR) / relative;
}

}  // namespace tessera::test
