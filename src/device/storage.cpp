#include "device/storage.h"

#include <ATen/core/List.h>
#include <ATen/ops/empty.h>

#include <algorithm>

namespace keel {
namespace {

void point_storage_at(const at::Tensor& hollow, void* data, std::size_t bytes) {
  hollow.storage().set_data_ptr_noswap({data, hollow.device()});
  hollow.storage().set_nbytes(bytes);
}

template <typename Element>
at::Tensor copy_to_device(std::span<const Element> values, at::Device device) {
  // A copy from pinned memory does not wait for the device, whose allocator keeps that memory until it is done.
  const auto options = at::TensorOptions(c10::CppTypeToScalarType<Element>::value);
  const at::Tensor host = at::empty({std::ssize(values)}, options.pinned_memory(!device.is_cpu() && !device.is_meta()));
  std::ranges::copy(values, host.mutable_data_ptr<Element>());
  return host.to(device, host.scalar_type(), /*non_blocking=*/true);
}

}  // namespace

at::Tensor hollow_tensor(at::IntArrayRef shape, const at::TensorOptions& options) {
  if (options.device().is_privateuseone()) {
    // Such a back end may describe the storage when it allocates, as torch_npu does.
    at::Tensor described = at::empty(shape, options);
    hollow_out(described);
    return described;
  }
  at::Tensor hollow = at::empty({0}, options);
  hollow.unsafeGetTensorImpl()->set_sizes_contiguous(shape);
  return hollow;
}

void fill_hollow(const at::Tensor& hollow, const at::Tensor& buffer) {
  TORCH_CHECK(buffer.is_contiguous() && buffer.numel() >= hollow.numel() && buffer.dtype() == hollow.dtype() &&
                  buffer.device() == hollow.device(),
              "the buffer does not suit the tensor");
  point_storage_at(hollow, buffer.data_ptr(), hollow.nbytes());
}

void hollow_out(const at::Tensor& hollow) { point_storage_at(hollow, nullptr, 0); }

std::span<char> host_bytes(const at::Tensor& tensor) {
  TORCH_CHECK(tensor.is_cpu() && tensor.is_contiguous(), "not a contiguous CPU tensor");
  return {static_cast<char*>(tensor.data_ptr()), tensor.nbytes()};
}

at::Tensor tensor_from(std::span<const std::int64_t> values, at::Device device) {
  return copy_to_device(values, device);
}

at::Tensor tensor_from(std::span<const float> values, at::Device device) { return copy_to_device(values, device); }

void add_rows_in_order(const at::Tensor& table, const at::Tensor& rows, const at::Tensor& values) {
  // Each of these uses atomic additions on the other kind of device.
  if (table.is_cpu()) {
    table.index_add_(0, rows, values);
  } else {
    table.index_put_(c10::List<std::optional<at::Tensor>>({rows}), values, /*accumulate=*/true);
  }
}

}  // namespace keel
