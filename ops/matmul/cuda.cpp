// cuBLASLt is column-major, where our row-major c = a . b reads as c^T = b^T . a^T: the operands change places.
#include <algorithm>
#include <array>
#include <map>
#include <mutex>

#include <cublasLt.h>

#include <tessera/core/allocator.h>
#include <tessera/core/cuda/check.cuh>
#include <tessera/core/error.h>
#include <tessera/ops/matmul/kernels.h>

namespace tessera::kernel {
namespace {

constexpr uint64_t workspace_limit = 64 << 20;
constexpr int64_t batch_limit = 65535;  // of a grid's third axis

void check(cublasStatus_t status, const char* call) {
  require<OutOfMemory>(status != CUBLAS_STATUS_ALLOC_FAILED, "out of GPU memory in cuBLASLt, while {}", call);
  require(status == CUBLAS_STATUS_SUCCESS, "cuBLASLt: {} failed: {}", call, cublasLtGetStatusString(status));
}

cudaDataType_t native(DType dtype) {
  return dtype == DType::float64 ? CUDA_R_64F : dtype == DType::bfloat16 ? CUDA_R_16BF : CUDA_R_32F;
}

/// The largest power of two, up to 256, that divides the address of every matrix of a batch.
uint32_t alignment(const void* data, const MatrixLayout& layout, DType dtype) {
  const uintptr_t bits = reinterpret_cast<uintptr_t>(data) | layout.batch_stride * size_of(dtype) | 256;
  return static_cast<uint32_t>(bits & -bits);
}

struct Problem {
  int device;
  Product product;
  std::array<uint32_t, 3> alignments;  // of a, b and c

  auto operator<=>(const Problem&) const = default;
};

/// The descriptors are held by value, so there is nothing to destroy.
class Plan {
 public:
  Plan(cublasLtHandle_t handle, const Problem& problem) : handle_(handle), product_(problem.product) {
    const Product& p = product_;
    const bool doubles = p.input == DType::float64;
    check(cublasLtMatmulDescInit(&operation_, doubles ? CUBLAS_COMPUTE_64F : CUBLAS_COMPUTE_32F, native(wide(p.input))),
          "describing a product");
    set_transposed(CUBLASLT_MATMUL_DESC_TRANSA, p.b.transposed);
    set_transposed(CUBLASLT_MATMUL_DESC_TRANSB, p.a.transposed);
    if (p.biased) set(operation_, CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
    describe(a_, p.a, p.m, p.k, p.input);
    describe(b_, p.b, p.k, p.n, p.input);
    describe(c_, p.c, p.m, p.n, p.output);
    choose_algorithm(problem.alignments);
  }

  void run(Device device, const void* a, const void* b, void* c, const void* bias) {
    static constexpr std::array<float, 2> floats{0, 1};
    static constexpr std::array<double, 2> doubles{0, 1};
    const auto scalar = [&](bool one) -> const void* {
      if (product_.input == DType::float64) return &doubles[one ? 1 : 0];
      return &floats[one ? 1 : 0];
    };
    const auto workspace = allocate(device, static_cast<int64_t>(choice_.workspaceSize));
    cublasLtMatmulDescOpaque_t operation = operation_;  // other threads share the plan
    if (product_.biased) set(operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
    check(cublasLtMatmul(handle_, &operation, scalar(true), b, &b_, a, &a_, scalar(product_.add), c, &c_, c, &c_,
                         &choice_.algo, workspace.get(), choice_.workspaceSize, cuda::stream_on(device)),
          "multiplying");
  }

 private:
  static void set(cublasLtMatmulDescOpaque_t& operation, cublasLtMatmulDescAttributes_t name, auto value) {
    check(cublasLtMatmulDescSetAttribute(&operation, name, static_cast<const void*>(&value), sizeof value),
          "describing a product");
  }

  void set_transposed(cublasLtMatmulDescAttributes_t operand, bool transposed) {
    set(operation_, operand, int32_t{transposed ? CUBLAS_OP_T : CUBLAS_OP_N});
  }

  void describe(cublasLtMatrixLayoutOpaque_t& matrix, const MatrixLayout& layout, int64_t rows, int64_t columns,
                DType dtype) const {
    if (layout.transposed) std::swap(rows, columns);
    check(cublasLtMatrixLayoutInit(&matrix, native(dtype), columns, rows, layout.leading), "describing a matrix");
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      check(cublasLtMatrixLayoutSetAttribute(&matrix, name, &value, sizeof value), "describing a matrix");
    };
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(product_.batch));
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, layout.batch_stride);
  }

  void choose_algorithm(const std::array<uint32_t, 3>& alignments) {
    cublasLtMatmulPreferenceOpaque_t preference;
    check(cublasLtMatmulPreferenceInit(&preference), "choosing an algorithm");
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      check(cublasLtMatmulPreferenceSetAttribute(&preference, name, &value, sizeof value), "choosing an algorithm");
    };
    // A large result needs no split sum, and without a workspace its kernel needs no memset before it.
    const bool is_large = product_.m * product_.n * product_.batch >= 1 << 23;
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, is_large ? 0 : workspace_limit);
    // The parts of a split sum are added in the compute type, in a pass of their own: exact and repeatable.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments[1]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments[0]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments[2]);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments[2]);
    int found = 0;
    const cublasStatus_t status =
        cublasLtMatmulAlgoGetHeuristic(handle_, &operation_, &b_, &a_, &c_, &c_, &preference, 1, &choice_, &found);
    if (status != CUBLAS_STATUS_NOT_SUPPORTED) check(status, "choosing an algorithm");
    require(status == CUBLAS_STATUS_SUCCESS && found > 0 && choice_.state == CUBLAS_STATUS_SUCCESS,
            "matmul: cuBLASLt has no algorithm for {} [{}, {}] times [{}, {}]", product_.input, product_.m, product_.k,
            product_.k, product_.n);
  }

  cublasLtHandle_t handle_;
  Product product_;
  cublasLtMatmulDescOpaque_t operation_{};
  cublasLtMatrixLayoutOpaque_t a_{};
  cublasLtMatrixLayoutOpaque_t b_{};
  cublasLtMatrixLayoutOpaque_t c_{};
  cublasLtMatmulHeuristicResult_t choice_{};
};

Plan& plan_for(const Problem& problem) {
  static std::mutex mutex;
  static std::map<int, cublasLtHandle_t> handles;  // never destroyed: CUDA may have shut down first
  static std::map<Problem, Plan> plans;
  const std::scoped_lock lock(mutex);
  cublasLtHandle_t& handle = handles[problem.device];
  if (handle == nullptr) check(cublasLtCreate(&handle), "starting");
  return plans.try_emplace(problem, handle, problem).first->second;
}

}  // namespace

void multiply_on_cuda(Device device, const Product& product, const void* a, const void* b, void* c, const void* bias) {
  cuda::stream_on(device);
  for (int64_t first = 0; first < product.batch; first += batch_limit) {
    Product part = product;
    part.batch = std::min(batch_limit, product.batch - first);
    const void* part_a = static_cast<const char*>(a) + first * part.a.batch_stride * size_of(part.input);
    const void* part_b = static_cast<const char*>(b) + first * part.b.batch_stride * size_of(part.input);
    void* part_c = static_cast<char*>(c) + first * part.c.batch_stride * size_of(part.output);
    const std::array alignments{alignment(part_a, part.a, part.input), alignment(part_b, part.b, part.input),
                                alignment(part_c, part.c, part.output)};
    plan_for({device.index(), part, alignments}).run(device, part_a, part_b, part_c, bias);
  }
}

}  // namespace tessera::kernel
