#include "plan/rehearsal/shape_kernels.h"

#include <ATen/ExpandUtils.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/ops/empty.h>
#include <torch/library.h>

#include <cmath>

namespace keel {
namespace {

using at::Tensor;

/// For an operation that writes to one argument, already of the right shape, and returns it.
void return_what_is_written(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const auto& arguments = operation.schema().arguments();
  const auto written = std::ranges::find_if(arguments, [](const c10::Argument& argument) {
    return argument.alias_info() != nullptr && argument.alias_info()->isWrite();
  });
  c10::IValue result = *(stack->end() - (arguments.end() - written));
  torch::jit::drop(*stack, arguments.size());
  stack->push_back(std::move(result));
}

/// For an operation whose one result is like its first argument.
void return_one_like_the_first(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const std::size_t count = operation.schema().arguments().size();
  const Tensor first = torch::jit::peek(*stack, 0, count).toTensor();
  torch::jit::drop(*stack, count);
  stack->emplace_back(at::empty(first.sizes(), first.options()));
}

/// A Meta tensor that is resized takes no memory from the allocator, and so the ledger would not count it.
Tensor& with_shape(Tensor& out, at::IntArrayRef shape) {
  return out.sizes() == shape ? out : out.set_(at::empty(shape, out.options()));
}

Tensor& logical_shape(const Tensor& a, const Tensor& b, Tensor& out) {
  return with_shape(out, at::infer_size(a.sizes(), b.sizes()));
}

/// ATen's own resizes its result. The arguments are an optional start, the end, an optional step, and four options.
void arange_shape(const c10::OperatorHandle& operation, torch::jit::Stack* stack) {
  const std::size_t count = operation.schema().arguments().size();
  const c10::ArrayRef<c10::IValue> arguments = torch::jit::last(*stack, count);
  const c10::ArrayRef<c10::IValue> numbers = arguments.slice(0, count - 4);
  const auto number = [&](std::size_t which) { return numbers[which].toScalar().toDouble(); };
  const double span = numbers.size() == 1 ? number(0) : number(1) - number(0);
  const auto size = static_cast<std::int64_t>(std::ceil(span / (numbers.size() == 3 ? number(2) : 1)));
  const at::ScalarType dtype = arguments[count - 4].toOptional<at::ScalarType>().value_or(
      std::ranges::all_of(numbers, &c10::IValue::isInt) ? at::kLong : at::kFloat);
  torch::jit::drop(*stack, count);
  stack->emplace_back(at::empty({size}, at::TensorOptions(at::kMeta).dtype(dtype)));
}

Tensor index_select_shape(const Tensor& x, std::int64_t dim, const Tensor& index) {
  std::vector<std::int64_t> shape = x.sizes().vec();
  shape.at(at::maybe_wrap_dim(dim, x.dim())) = index.numel();
  return at::empty(shape, x.options());
}

Tensor where_shape(const Tensor& condition, const Tensor& a, const Tensor& b) {
  return at::empty(at::infer_size(condition.sizes(), at::infer_size(a.sizes(), b.sizes())),
                   a.options().dtype(c10::promoteTypes(a.scalar_type(), b.scalar_type())));
}

Tensor& abs_shape(const Tensor& x, Tensor& out) { return with_shape(out, x.sizes()); }

Tensor scalar_shape(const Tensor& x) { return at::empty({}, x.options()); }

Tensor spread_shape(const Tensor& x, at::OptionalIntArrayRef dims, const std::optional<at::Scalar>& /*correction*/,
                    bool keeps_dims) {
  return x.sum(dims, keeps_dims);
}

std::tuple<Tensor, Tensor> log_sigmoid_shapes(const Tensor& x) {
  return {at::empty(x.sizes(), x.options()), at::empty(x.sizes(), x.options())};
}

}  // namespace

std::shared_ptr<void> register_shape_kernels() {
  const auto library =
      std::make_shared<torch::Library>(torch::Library::IMPL, "aten", c10::DispatchKey::Meta, __FILE__, __LINE__);
  const auto add = [&](const std::string& name, torch::CppFunction kernel) {
    const std::size_t dot = std::min(name.find('.'), name.size());
    const std::string overload = name.substr(std::min(dot + 1, name.size()));
    const c10::OperatorHandle operation =
        c10::Dispatcher::singleton().findSchemaOrThrow(("aten::" + name.substr(0, dot)).c_str(), overload.c_str());
    if (!operation.hasKernelForDispatchKey(c10::DispatchKey::Meta)) library->impl(name.c_str(), std::move(kernel));
  };
  for (const char* name : {"index_select.out", "masked_fill_.Scalar", "masked_fill_.Tensor", "_index_put_impl_",
                           "index_fill_.int_Scalar", "relu_", "nan_to_num.out"})
    add(name, torch::CppFunction::makeFromBoxedFunction<&return_what_is_written>());
  for (const char* name : {"relu", "flip", "roll", "log_sigmoid_backward"})
    add(name, torch::CppFunction::makeFromBoxedFunction<&return_one_like_the_first>());
  for (const char* name : {"logical_or.out", "logical_and.out"}) add(name, torch::CppFunction(&logical_shape));
  for (const char* name : {"arange", "arange.start", "arange.start_step"})
    add(name, torch::CppFunction::makeFromBoxedFunction<&arange_shape>());
  for (const char* name : {"max", "min"}) add(name, torch::CppFunction(&scalar_shape));
  for (const char* name : {"var.correction", "std.correction"}) add(name, torch::CppFunction(&spread_shape));
  add("log_sigmoid_forward", torch::CppFunction(&log_sigmoid_shapes));
  add("abs.out", torch::CppFunction(&abs_shape));
  add("index_select", torch::CppFunction(&index_select_shape));
  add("where.self", torch::CppFunction(&where_shape));
  return library;
}

}  // namespace keel
