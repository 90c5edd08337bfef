#pragma once

#include <filesystem>
#include <functional>
#include <string>

#include <gtest/gtest.h>

#include <tessera/core/tensor.h>

namespace tessera::test {

/// A fixture whose tests run on the CPU and on the GPU. Without a GPU the second run reports as skipped.
class OnEachDevice : public ::testing::TestWithParam<Device> {
 protected:
  void SetUp() override;
  Device device() const { return GetParam(); }
};

/// Declares `Suite` as such a fixture, for `TEST_P(Suite, Name)`.
#define TESSERA_DEVICE_SUITE(Suite)                                                                           \
  using Suite = ::tessera::test::OnEachDevice; /* NOLINT(bugprone-macro-parentheses) */                       \
  INSTANTIATE_TEST_SUITE_P(On, Suite, ::testing::Values(::tessera::Device::cpu(), ::tessera::Device::cuda()), \
                           [](const auto& run) { return run.param.is_cuda() ? "cuda" : "cpu"; })

#define TESSERA_SKIP_WITHOUT_GPU() \
  if (!::tessera::cuda_available()) GTEST_SKIP() << ::tessera::cuda_support().obstacle

/// Whether the shapes are equal, and no element is further off than `tolerance` times the largest expected magnitude
/// (or times 1, if that is smaller). NaNs and infinities must match exactly.
::testing::AssertionResult close(const Tensor& actual, const Tensor& expected, double tolerance);

inline ::testing::AssertionResult same(const Tensor& actual, const Tensor& expected) {
  return close(actual, expected, 0);
}

/// Whether `action` throws a `Kind` whose message contains `part`.
template <class Kind = Error>
::testing::AssertionResult throws(const std::function<void()>& action, const std::string& part) {
  try {
    action();
  } catch (const Kind& error) {
    if (std::string(error.what()).find(part) != std::string::npos) return ::testing::AssertionSuccess();
    return ::testing::AssertionFailure() << "the message \"" << error.what() << "\" lacks \"" << part << '"';
  }
  return ::testing::AssertionFailure() << "nothing was thrown";
}

/// A float64 CPU tensor, from a list in braces.
inline Tensor doubles(const std::vector<double>& values) { return from_values(values); }
inline Tensor doubles(const std::vector<double>& values, const Shape& shape) { return from_values(values, shape); }

/// A new folder that is removed with this object.
class TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }
  /// Writes a file, and the folders above it, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

std::string read_file(const std::filesystem::path& path);

/// A file of the source tree. The environment variable TESSERA_SOURCE_DIR finds a tree that was moved after the build.
std::filesystem::path source_path(const std::filesystem::path& relative);

}  // namespace tessera::test
