#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <span>

// The few things that layers above need to do with a tensor's memory.
namespace keel {

/// A tensor with a shape, its own version counter, and no memory.
at::Tensor hollow_tensor(at::IntArrayRef shape, const at::TensorOptions& options);

/// Makes the hollow tensor, and every view of it that autograd saved, show the start of `buffer`, which the
/// caller keeps alive until hollow_out().
void fill_hollow(const at::Tensor& hollow, const at::Tensor& buffer);
void hollow_out(const at::Tensor& hollow);

/// The memory of a contiguous CPU tensor.
std::span<char> host_bytes(const at::Tensor& tensor);

/// Copies of host values, on `device`. They do not wait for it.
at::Tensor tensor_from(std::span<const std::int64_t> values, at::Device device);
at::Tensor tensor_from(std::span<const float> values, at::Device device);

/// table[rows[i]] += values[i], with the same bits in every run.
void add_rows_in_order(const at::Tensor& table, const at::Tensor& rows, const at::Tensor& values);

}  // namespace keel
