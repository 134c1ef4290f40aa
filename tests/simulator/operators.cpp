// Every operator runs LibTorch's CPU kernel on the memory behind the device's tensors.
#include <ATen/EmptyTensor.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/empty_strided.h>
#include <torch/library.h>

#include "machine.h"

namespace keel::simulator {
namespace {

using at::Tensor;

constexpr c10::DispatchKeySet device_keys(c10::DispatchKey::PrivateUse1);
constexpr c10::DispatchKeySet cpu_keys(c10::DispatchKey::CPU);

c10::Storage storage_behind(const Tensor& tensor) {
  void* address = tensor.storage().mutable_data();
  return {c10::Storage::use_byte_size_t(), tensor.storage().nbytes(),
          c10::DataPtr(address == nullptr ? nullptr : Machine::behind(address), at::kCPU)};
}

Tensor shown_in(c10::Storage storage, const Tensor& like) {
  Tensor shown = at::detail::make_tensor<c10::TensorImpl>(std::move(storage), cpu_keys, like.dtype());
  shown.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(), like.storage_offset());
  return shown;
}

void wait_for_current_stream() { Machine::get().wait_for(Machine::get().mark(Machine::current_stream())); }

Tensor& resize(Tensor& tensor, at::IntArrayRef sizes) {
  if (tensor.sizes() == sizes) return tensor;
  const std::size_t bytes =
      at::detail::computeStorageNbytesContiguous(sizes, tensor.itemsize(), tensor.storage_offset());
  const c10::Storage& storage = tensor.storage();
  if (bytes > storage.nbytes()) {
    c10::DataPtr larger = storage.allocator()->allocate(bytes);
    if (storage.nbytes() > 0) storage.allocator()->copy_data(larger.get(), storage.data(), storage.nbytes());
    storage.set_data_ptr_noswap(std::move(larger));
    storage.set_nbytes(bytes);
  }
  tensor.unsafeGetTensorImpl()->set_sizes_contiguous(sizes);
  return tensor;
}

/// Replaces the tensors in a value, or in a list.
c10::IValue with_tensors(const c10::IValue& value, const std::function<Tensor(const Tensor&)>& replace) {
  if (value.isTensor()) return value.toTensor().defined() ? replace(value.toTensor()) : value.toTensor();
  if (!value.isTensorList() && !value.isOptionalTensorList()) return value;
  c10::impl::GenericList list(value.toList().elementType());
  for (const c10::IValue& item : value.toListRef()) list.push_back(with_tensors(item, replace));
  return list;
}

/// One operator's way to the CPU's kernel and back.
class Call {
 public:
  explicit Call(const c10::OperatorHandle& handle) : handle_(handle), name_(c10::toString(handle.operator_name())) {}

  void run(torch::jit::Stack& stack) {
    const c10::FunctionSchema& schema = handle_.schema();
    const std::size_t first = stack.size() - schema.arguments().size();
    machine_.begin(name_);
    for (std::size_t i = 0; i < schema.arguments().size(); ++i) {
      const c10::AliasInfo* alias = schema.arguments()[i].alias_info();
      c10::IValue& argument = stack[first + i];
      if (argument.isDevice()) argument = at::Device(at::kCPU);
      argument =
          with_tensors(argument, [&](const Tensor& x) { return enter(x, alias != nullptr && alias->isWrite()); });
    }
    handle_.redispatchBoxed(cpu_keys, &stack);
    for (Operand& operand : operands_) settle(operand);
    for (std::size_t i = first; i < stack.size(); ++i)
      stack[i] = with_tensors(stack[i], [this](const Tensor& result) { return leave(result); });
    if (makes_host_wait()) wait_for_current_stream();
  }

 private:
  struct Operand {
    Tensor outside;
    Tensor inside;
    bool is_written;
  };

  Tensor enter(const Tensor& tensor, bool is_written) {
    if (!tensor.is_privateuseone()) {
      // As on a GPU, a lone number may come from the host.
      TORCH_CHECK(tensor.dim() == 0 && !is_written, name_, " mixes host tensors with the simulated device's");
      return tensor;
    }
    machine_.use(tensor, is_written);
    // An empty result may be given its size by the kernel.
    if (is_written && tensor.numel() == 0)
      return operands_.emplace_back(tensor, at::empty(tensor.sizes(), tensor.scalar_type()), true).inside;
    // Kernels look at storages to refuse results that overlap their inputs.
    const auto twin = std::ranges::find_if(operands_, [&](const Operand& other) {
      return other.outside.numel() > 0 && other.outside.is_alias_of(tensor);
    });
    c10::Storage storage = twin == operands_.end() ? storage_behind(tensor) : twin->inside.storage();
    return operands_.emplace_back(tensor, shown_in(std::move(storage), tensor), is_written).inside;
  }

  void settle(Operand& operand) {
    if (!operand.is_written || operand.outside.sizes() == operand.inside.sizes()) return;
    const Tensor values = operand.inside.clone();
    fill(resize(operand.outside, values.sizes()), values);
  }

  Tensor leave(const Tensor& result) {
    for (const Operand& operand : operands_) {
      if (operand.inside.is_same(result)) return operand.outside;
    }
    Tensor outside = at::empty_strided(result.sizes(), result.strides(), result.options().device(machine_.device()));
    fill(outside, result);
    return outside;
  }

  void fill(const Tensor& outside, const Tensor& values) {
    machine_.use(outside, /*writes=*/true);
    seen_from_inside(outside).copy_(values);
  }

  /// For a number, or for the size of a result.
  bool makes_host_wait() const {
    if (name_.starts_with("aten::index.Tensor") || name_.starts_with("aten::_index_put_impl")) {
      return std::ranges::any_of(operands_.begin() + 1, operands_.end(),
                                 [](const Operand& operand) { return operand.outside.scalar_type() == at::kBool; });
    }
    return handle_.hasTag(at::Tag::data_dependent_output) || handle_.hasTag(at::Tag::dynamic_output_shape);
  }

  Machine& machine_ = Machine::get();
  const c10::OperatorHandle& handle_;
  std::string name_;
  std::vector<Operand> operands_;
};

void run_any_operator(const c10::OperatorHandle& handle, torch::jit::Stack* stack) {
  const std::vector<c10::Argument>& results = handle.schema().returns();
  const bool makes_view = !results.empty() && results[0].alias_info() != nullptr && !results[0].alias_info()->isWrite();
  if (makes_view) return handle.redispatchBoxed(cpu_keys, stack);
  const std::lock_guard lock(Machine::get().mutex);
  Call(handle).run(*stack);
}

Tensor& copy(Tensor& to, const Tensor& from, bool non_blocking) {
  if (to.is_same(from) || to.numel() == 0) return to;
  Machine& machine = Machine::get();
  const std::lock_guard lock(machine.mutex);
  machine.begin("aten::copy_");
  if (!from.is_cpu()) machine.use(from, /*writes=*/false);
  if (!to.is_cpu()) machine.use(to, /*writes=*/true);
  const Tensor source = from.is_cpu() ? from : seen_from_inside(from);
  if (!to.is_cpu()) seen_from_inside(to).copy_(source);
  if (!to.is_cpu() && !from.is_cpu()) return to;

  ++(to.is_cpu() ? machine.counts.downloads : machine.counts.uploads);
  if (Machine::current_stream() != 0) ++(to.is_cpu() ? machine.counts.side_downloads : machine.counts.side_uploads);
  // Any other copy goes through a temporary in pageable memory, for which the host may have to wait.
  const Tensor& host = to.is_cpu() ? to : from;
  const bool is_direct = host.is_contiguous() && to.dtype() == from.dtype() && to.sizes() == from.sizes();
  if (non_blocking && is_direct && machine.is_pinned(host.data_ptr())) {
    to.is_cpu() ? machine.download_to(to, source) : machine.upload_from(from);
    return to;
  }
  wait_for_current_stream();
  if (to.is_cpu()) to.copy_(source);
  return to;
}

using Dtype = std::optional<at::ScalarType>;

/// Checks the options of a new tensor.
template <bool has_fp64>
at::ScalarType admit(Dtype dtype, std::optional<at::Device> device) {
  TORCH_CHECK(has_fp64 || dtype != at::kDouble, "this simulated device has no fp64");
  TORCH_CHECK(!device->has_index() || device == Machine::get().device(), *device, " is not this rank's device");
  return c10::dtype_or_default(dtype);
}

template <bool has_fp64>
Tensor empty(at::IntArrayRef sizes, Dtype dtype, std::optional<at::Layout> /*layout*/, std::optional<at::Device> device,
             std::optional<bool> /*pins*/, std::optional<at::MemoryFormat> format) {
  return at::detail::empty_generic(sizes, c10::GetAllocator(at::kPrivateUse1), device_keys,
                                   admit<has_fp64>(dtype, device), format);
}

template <bool has_fp64>
Tensor empty_strided(at::IntArrayRef sizes, at::IntArrayRef strides, Dtype dtype, std::optional<at::Layout> /*layout*/,
                     std::optional<at::Device> device, std::optional<bool> /*pins*/) {
  return at::detail::empty_strided_generic(sizes, strides, c10::GetAllocator(at::kPrivateUse1), device_keys,
                                           admit<has_fp64>(dtype, device));
}

const Tensor& resize_in_place(const Tensor& tensor, at::IntArrayRef sizes, std::optional<at::MemoryFormat> /*format*/) {
  Tensor handle = tensor;
  resize(handle, sizes);
  return tensor;  // NOLINT(bugprone-return-const-ref-from-parameter): the dispatcher asks for this signature
}

}  // namespace

Tensor seen_from_inside(const Tensor& tensor) { return shown_in(storage_behind(tensor), tensor); }

void register_operators(bool has_fp64) {
  // A library's kernels go when it does, so these are never destroyed.
  const auto library_for = [](const char* space) {
    return new torch::Library(torch::Library::IMPL, space, c10::DispatchKey::PrivateUse1, __FILE__, __LINE__);
  };
  static torch::Library* const any = library_for("_");
  any->fallback(torch::CppFunction::makeFromBoxedFunction<run_any_operator>());
  static torch::Library* const aten = library_for("aten");
  aten->impl("empty.memory_format", has_fp64 ? &empty<true> : &empty<false>);
  aten->impl("empty_strided", has_fp64 ? &empty_strided<true> : &empty_strided<false>);
  aten->impl("resize_", &resize_in_place);
  aten->impl("copy_", &copy);
  // Real devices have this kernel. LibTorch's stand-in for those that do not takes five temporaries.
  aten->impl("silu_backward", torch::CppFunction::makeFromBoxedFunction<run_any_operator>());
}

}  // namespace keel::simulator
