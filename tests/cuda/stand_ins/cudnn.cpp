// cuDNN's back end, under the real front end that LibTorch holds. It offers one engine with no workspace for any graph,
// checks that the graph's tensors lie in the GPU's memory, and counts a launch.
#ifdef KEEL_WITH_CUDA
#include <cudnn_graph.h>

#include <algorithm>

#include "machine.h"

using namespace keel::stand_ins;

struct cudnnContext {
  cudaStream_t stream = nullptr;
};

namespace {

template <typename Work>
cudnnStatus_t cudnn_call(const char* name, const Work& work) {
  return Machine::attempt(name, work) ? CUDNN_STATUS_SUCCESS : CUDNN_STATUS_BAD_PARAM;
}

/// It keeps copies of the descriptors that it is given, as their owner may destroy them.
struct Descriptor {
  cudnnBackendDescriptorType_t type;
  std::map<cudnnBackendAttributeName_t, std::vector<char>> values;
  std::map<cudnnBackendAttributeName_t, std::vector<Descriptor>> parts;

  template <typename Value>
  std::vector<Value> list(cudnnBackendAttributeName_t name) const {
    if (!values.contains(name)) return {};
    const auto* const first = reinterpret_cast<const Value*>(values.at(name).data());
    return {first, first + values.at(name).size() / sizeof(Value)};
  }

  bool is(cudnnBackendAttributeName_t flag) const { return std::ranges::count(list<char>(flag), 1) > 0; }
};

Descriptor& descriptor_at(cudnnBackendDescriptor_t handle) { return *static_cast<Descriptor*>(handle); }

std::size_t bytes_of(cudnnBackendAttributeType_t type) {
  if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
  const bool is_wide =
      type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_DOUBLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_HANDLE;
  return is_wide ? 8 : 4;
}

void check_tensors(const Machine& machine, const Descriptor& graph, const Descriptor& pack) {
  for (const auto& [name, parts] : graph.parts) {
    for (const Descriptor& part : parts) check_tensors(machine, part, pack);
  }
  if (graph.type != CUDNN_BACKEND_TENSOR_DESCRIPTOR || graph.is(CUDNN_ATTR_TENSOR_IS_VIRTUAL) ||
      graph.is(CUDNN_ATTR_TENSOR_IS_BY_VALUE))
    return;
  const auto ids = pack.list<std::int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  const auto id = std::ranges::find(ids, graph.list<std::int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID).at(0));
  require(id != ids.end(), "a tensor has no address");
  const void* const data = pack.list<void*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS).at(id - ids.begin());
  const auto sizes = graph.list<std::int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS);
  const auto strides = graph.list<std::int64_t>(CUDNN_ATTR_TENSOR_STRIDES);
  require(sizes.size() == 4 && strides.size() == 4, "a tensor has {} sizes and {} strides", sizes.size(),
          strides.size());
  const bool is_fp32 = graph.list<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE).at(0) == CUDNN_DATA_FLOAT;
  std::int64_t elements = 1;
  for (std::size_t dim = 0; dim < sizes.size(); ++dim) {
    require(is_fp32 || strides[dim] == 1 || strides[dim] % 8 == 0, "a 16-bit tensor has a stride of {}", strides[dim]);
    elements += (sizes[dim] - 1) * strides[dim];
  }
  require(reinterpret_cast<std::uintptr_t>(data) % 16 == 0, "a tensor is not aligned to 16 bytes");
  machine.require_on_gpu("a tensor", data, elements * (is_fp32 ? 4 : 2), Machine::thread().gpu);
}

}  // namespace

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  return cudnn_call(__func__, [&](Machine& machine) {
    machine.use_gpu();
    *handle = new cudnnContext;
  });
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) {
  return cudnn_call(__func__, [&](Machine&) { delete handle; });
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  return cudnn_call(__func__, [&](Machine&) { handle->stream = stream; });
}

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  return cudnn_call(__func__, [&](Machine&) { *stream = handle->stream; });
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type, cudnnBackendDescriptor_t* handle) {
  *handle = new Descriptor{type};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t handle) {
  delete &descriptor_at(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count, const void* elements) {
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    const auto* const bytes = static_cast<const char*>(elements);
    descriptor_at(handle).values[name].assign(bytes, bytes + count * bytes_of(type));
    return CUDNN_STATUS_SUCCESS;
  }
  std::vector<Descriptor> parts(count);
  for (std::int64_t i = 0; i < count; ++i)
    parts[i] = descriptor_at(static_cast<const cudnnBackendDescriptor_t*>(elements)[i]);
  descriptor_at(handle).parts[name] = std::move(parts);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t handle) {
  return cudnn_call(__func__, [&](Machine& machine) {
    Descriptor& finished = descriptor_at(handle);
    const std::vector<char> zero(sizeof(std::int64_t));
    if (finished.type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) {
      const Descriptor engine{
          CUDNN_BACKEND_ENGINE_DESCRIPTOR,
          {{CUDNN_ATTR_ENGINE_GLOBAL_INDEX, zero}},
          {{CUDNN_ATTR_ENGINE_OPERATION_GRAPH, finished.parts[CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH]}}};
      finished.parts[CUDNN_ATTR_ENGINEHEUR_RESULTS] = {
          {CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
           {{CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE, zero}, {CUDNN_ATTR_ENGINECFG_SHARED_MEMORY_USED, zero}},
           {{CUDNN_ATTR_ENGINECFG_ENGINE, {engine}}}}};
    } else if (finished.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
      finished.values[CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE] = zero;
      machine.count("cuDNN compilations");
    }
  });
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const handle, cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t wanted, int64_t* count,
                                       void* elements) {
  const std::vector<char>& bytes = descriptor_at(handle).values[name];
  const std::vector<Descriptor>& parts = descriptor_at(handle).parts[name];
  const auto held = static_cast<std::int64_t>(parts.size() + bytes.size() / bytes_of(type));
  if (count != nullptr) *count = held;
  const std::int64_t given = elements != nullptr ? std::min(wanted, held) : 0;
  if (type != CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    std::copy_n(bytes.begin(), given * bytes_of(type), static_cast<char*>(elements));
  } else {
    for (std::int64_t i = 0; i < given; ++i)
      descriptor_at(static_cast<cudnnBackendDescriptor_t*>(elements)[i]) = parts[i];
  }
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  return cudnn_call(__func__, [&](Machine& machine) {
    machine.stream_to_launch_on(handle->stream);
    check_tensors(machine, descriptor_at(plan), descriptor_at(pack));
    machine.count("kernels");
    machine.count("kernel of cuDNN");
  });
}
#endif
