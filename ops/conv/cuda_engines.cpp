#include <algorithm>
#include <optional>

#include <tessera/core/allocator.h>
#include <tessera/core/shape.h>
#include <tessera/ops/conv/cuda_engines.cuh>

namespace tessera::kernel {
namespace {

using cudnn::Descriptor;

constexpr std::array<int64_t, 3> tensor_ids{'x', 'w', 'y'};
constexpr int64_t workspace_limit = int64_t{1} << 30;

struct PassAttributes {
  const char* name;
  cudnnBackendDescriptorType_t type;
  Descriptor::Name x, w, y, convolution, alpha, beta;
};

constexpr std::array<PassAttributes, 3> passes{{
    {"output", CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
     CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA},
    {"input gradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA},
    {"filter gradient", CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC,
     CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA},
}};

const PassAttributes& attributes(const Convolution& c) { return passes.at(static_cast<size_t>(c.pass)); }

cudnnDataType_t native(DType dtype) {
  return dtype == DType::float64    ? CUDNN_DATA_DOUBLE
         : dtype == DType::bfloat16 ? CUDNN_DATA_BFLOAT16
                                    : CUDNN_DATA_FLOAT;
}

Descriptor describe_tensor(int64_t id, DType dtype, const Shape& shape) {
  return Descriptor(CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, id)
      .set(CUDNN_ATTR_TENSOR_DATA_TYPE, native(dtype))
      .set(CUDNN_ATTR_TENSOR_DIMENSIONS, shape)
      .set(CUDNN_ATTR_TENSOR_STRIDES, channels_last_strides(shape))
      .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, int64_t{16})
      .finalize();
}

Descriptor describe_graph(cudnnHandle_t handle, const Convolution& c) {
  const Descriptor convolution = Descriptor(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR)
                                     .set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, native(wide(c.dtype)))
                                     .set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION)
                                     .set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t{2})
                                     .set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, c.padding)
                                     .set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, c.padding)
                                     .set(CUDNN_ATTR_CONVOLUTION_DILATIONS, c.dilation)
                                     .set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, c.stride)
                                     .finalize();
  const PassAttributes& pass = attributes(c);
  const Shape filters{c.filters, c.channels / c.groups, c.window[0], c.window[1]};  // which tells cuDNN the groups
  Descriptor operation(pass.type);
  operation.set(pass.x, describe_tensor(tensor_ids[0], c.dtype, {c.images, c.channels, c.input[0], c.input[1]}))
      .set(pass.w, describe_tensor(tensor_ids[1], c.dtype, filters))
      .set(pass.y, describe_tensor(tensor_ids[2], c.dtype, {c.images, c.filters, c.output[0], c.output[1]}))
      .set(pass.convolution, convolution);
  if (c.dtype == DType::float64) {
    operation.set(pass.alpha, 1.0).set(pass.beta, 0.0);
  } else {
    operation.set(pass.alpha, 1.F).set(pass.beta, 0.F);
  }
  return Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operation.finalize())
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, handle)
      .finalize();
}

bool acceptable(const Descriptor& engine, DType dtype) {
  const auto notes =
      engine.values<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::none_of(notes.begin(), notes.end(), [&](cudnnBackendNumericalNote_t note) {
    return note == CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS ||
           note == CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION ||
           (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE && dtype == DType::float32) ||  // that would be TF32
           (note == CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC && deterministic());
  });
}

struct Candidate {
  std::string name;  // the engine's number and its settings
  Descriptor config;
};

std::vector<Candidate> candidates(const Descriptor& graph, DType dtype, cudnnBackendHeurMode_t mode) {
  Descriptor heuristic(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristic.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph).set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  if (!heuristic.try_finalize()) return {};
  std::vector<Candidate> found;
  for (const Descriptor& config :
       heuristic.descriptors(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 64)) {
    const Descriptor engine = config.descriptors(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR).at(0);
    if (!acceptable(engine, dtype)) continue;
    std::string name = text("engine {}", engine.values<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX).at(0));
    for (const Descriptor& knob : config.descriptors(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                                     CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
      name +=
          text(" {}={}", static_cast<int>(knob.values<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE).at(0)),
               knob.values<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE).at(0));
    }
    found.push_back({name, config});
  }
  return found;
}

}  // namespace

std::string problem_name(const Convolution& c) {
  const auto pair = [](const Convolution::Pair& of) { return text("{}x{}", of[0], of[1]); };
  return text("{} {} {}x{}x{} by {}x{} stride {} padding {} dilation {}{}{}", attributes(c).name, c.dtype, c.images,
              c.channels, pair(c.input), c.filters, pair(c.window), pair(c.stride), pair(c.padding), pair(c.dilation),
              c.groups == 1 ? "" : text(" groups {}", c.groups), deterministic() ? "" : " unordered");
}

void Plan::run(cudnnHandle_t handle, Device device, const Convolution& conv) const {
  const auto memory = allocate(device, workspace);
  const Descriptor pointers = Descriptor(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR)
                                  .set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, tensor_ids)
                                  .set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, std::array{conv.x, conv.w, conv.y})
                                  .set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, memory.get())
                                  .finalize();
  cudnn::check(cudnnBackendExecute(handle, descriptor.get(), pointers.get()), "a convolution");
}

std::vector<Plan> make_plans(cudnnHandle_t handle, const Convolution& conv, const std::string& preferred, size_t most) {
  const Descriptor graph = describe_graph(handle, conv);
  std::vector<Plan> plans;
  std::optional<Plan> oversized;
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Candidate> ranked = candidates(graph, conv.dtype, mode);
    std::stable_partition(ranked.begin(), ranked.end(), [&](const Candidate& one) { return one.name == preferred; });
    for (const auto& [name, config] : ranked) {
      Descriptor descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, handle).set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
      if (!descriptor.try_finalize()) continue;
      const Plan plan{name, descriptor, descriptor.values<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE).at(0)};
      if (plan.workspace <= workspace_limit) plans.push_back(plan);
      if (plans.size() == most) break;
      if (!oversized || plan.workspace < oversized->workspace) oversized = plan;
    }
    if (!plans.empty()) return plans;
  }
  require(oversized.has_value(), "conv2d: cuDNN has no engine for the {}", problem_name(conv));
  return {*oversized};
}

}  // namespace tessera::kernel
