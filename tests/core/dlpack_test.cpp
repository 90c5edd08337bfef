#include <tessera/core/dlpack.h>

#include "support/support.h"

#if TESSERA_WITH_DLPACK
#include <dlpack/dlpack.h>
#endif

namespace tessera::test {
namespace {

#if TESSERA_WITH_DLPACK

TESSERA_DEVICE_SUITE(DlpackExport);

TEST_P(DlpackExport, DescribesAViewOfEachTypeAndComesBack) {
  struct Case {
    DType dtype;
    int code;
    int bits;
  };
  for (const auto& [dtype, code, bits] :
       {Case{DType::float32, 2, 32}, Case{DType::float64, 2, 64}, Case{DType::bfloat16, 4, 16},
        Case{DType::int32, 0, 32}, Case{DType::int64, 0, 64}, Case{DType::uint8, 1, 8}, Case{DType::boolean, 6, 8}}) {
    SCOPED_TRACE(to_string(dtype));
    const Tensor view = arange(8, device()).to(dtype).as_strided({3, 2}, {1, 4}, 1);
    DLManagedTensor* managed = to_dlpack(view);
    const DLTensor& tensor = managed->dl_tensor;
    EXPECT_EQ(static_cast<char*>(tensor.data) + tensor.byte_offset, view.raw());
    EXPECT_EQ((Shape{tensor.device.device_type, tensor.device.device_id}), (Shape{device().is_cuda() ? 2 : 1, 0}));
    EXPECT_EQ((Shape{tensor.dtype.code, tensor.dtype.bits, tensor.dtype.lanes}), (Shape{code, bits, 1}));
    EXPECT_EQ(Shape(tensor.shape, tensor.shape + tensor.ndim), (Shape{3, 2}));
    EXPECT_EQ(Strides(tensor.strides, tensor.strides + tensor.ndim), (Strides{1, 4}));

    const Tensor back = from_dlpack(managed);
    EXPECT_EQ(to_string(back), to_string(view));
    EXPECT_EQ(back.raw(), view.raw());
    EXPECT_TRUE(same(back, view));
  }
}

TEST_P(DlpackExport, HoldsTheMemoryUntilTheDeleterRuns) {
  for (const Shape& shape : {Shape{}, Shape{2, 3}, Shape{0, 3}}) {
    const Tensor tensor = ones(shape, {.device = device()});
    Tensor back = from_dlpack(to_dlpack(tensor));
    EXPECT_TRUE(same(back, tensor));
    EXPECT_FALSE(tensor.is_sole_owner());
    back = {};
    EXPECT_TRUE(tensor.is_sole_owner() || tensor.numel() == 0);
  }
}

/// Another framework's float32 [2, 1, 2], from its second value on.
struct Foreign {
  float values[5] = {0, 1, 2, 3, 4};
  int64_t shape[3] = {2, 1, 2};
  int deletions = 0;
  DLManagedTensor managed{.dl_tensor = {values, {kDLCPU, 0}, 3, {kDLFloat, 32, 1}, shape, nullptr, sizeof(float)},
                          .manager_ctx = &deletions,
                          .deleter = [](DLManagedTensor* self) { ++*static_cast<int*>(self->manager_ctx); }};
};

TEST(DlpackImport, TakesOffsetsAndEveryFormOfStrides) {
  Foreign foreign;
  EXPECT_TRUE(same(from_dlpack(&foreign.managed), doubles({1, 2, 3, 4}, {2, 1, 2})));
  EXPECT_EQ(foreign.deletions, 1);

  int64_t strides[] = {1, -7, 2};
  foreign.managed.dl_tensor.strides = strides;
  foreign.managed.dl_tensor.device.device_type = kDLCUDAHost;
  foreign.managed.deleter = nullptr;
  EXPECT_TRUE(same(from_dlpack(&foreign.managed), doubles({1, 3, 2, 4}, {2, 1, 2})));
}

TEST(DlpackImport, NamesWhatItCannotTakeAndDeletesIt) {
  int64_t backwards[] = {2, 2, -1};
  const std::vector<std::pair<std::function<void(DLTensor&)>, std::string>> cases{
      {[](DLTensor& tensor) { tensor.dtype.bits = 16; }, "code 2 with 16 bits"},
      {[](DLTensor& tensor) { tensor.dtype.lanes = 4; }, "4 lanes"},
      {[](DLTensor& tensor) { tensor.device.device_type = kDLROCM; }, "device type is 10"},
      {[](DLTensor& tensor) { tensor.ndim = 9; }, "9 axes"},
      {[](DLTensor& tensor) { tensor.byte_offset = 1; }, "a multiple of 4"},
      {[&](DLTensor& tensor) { tensor.strides = backwards; }, "axis 2 runs backwards"}};
  for (const auto& [change, message] : cases) {
    Foreign foreign;
    change(foreign.managed.dl_tensor);
    EXPECT_TRUE(throws([&] { from_dlpack(&foreign.managed); }, message));
    EXPECT_EQ(foreign.deletions, 1) << message;
  }
  EXPECT_TRUE(throws([] { from_dlpack(nullptr); }, "is null"));
}

// By the offsets that the standard fixes, since the installed header may not have the struct.
TEST(DlpackVersioned, HasTheLayoutOfVersion1AndRefusesAnother) {
  const Tensor tensor = doubles({1, 2, 3, 4}, {2, 2});
  DLManagedTensorVersioned* managed = to_dlpack_versioned(tensor);
  const auto* words = reinterpret_cast<const uint64_t*>(managed);
  EXPECT_EQ(*reinterpret_cast<const uint32_t*>(managed), 1);
  EXPECT_EQ(words[3], 0);
  EXPECT_EQ(reinterpret_cast<const DLTensor*>(words + 4)->data, tensor.raw());
  EXPECT_TRUE(same(from_dlpack_versioned(managed), tensor));

  managed = to_dlpack_versioned(tensor);
  *reinterpret_cast<uint32_t*>(managed) = 2;
  EXPECT_TRUE(throws([&] { from_dlpack_versioned(managed); }, "the version is 2.0"));
  EXPECT_TRUE(tensor.is_sole_owner());
}

#else

TEST(Dlpack, SaysThatItWasNotBuilt) {
  EXPECT_FALSE(dlpack_available());
  EXPECT_TRUE(throws([] { to_dlpack(ones({})); }, "built without DLPack"));
}

#endif

}  // namespace
}  // namespace tessera::test
