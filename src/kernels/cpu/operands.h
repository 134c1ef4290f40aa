#pragma once

#include <ATen/Parallel.h>

#include <optional>

#include "base/error.h"
#include "kernels/cpu/array.h"
#include "kernels/row_gap.h"

// Tensors as vector code takes them. Any that it would misread is refused.
namespace keel::cpu {

inline Storage storage_of(const Tensor& x) {
  const bool is_here = x.is_cpu() || x.is_meta();
  if (is_here && x.scalar_type() == at::kFloat) return Storage::fp32;
  if (is_here && x.scalar_type() == at::kBFloat16) return Storage::bf16;
  if (is_here && x.scalar_type() == at::kHalf) return Storage::fp16;
  throw failure("the cpu kernels cannot take a {} tensor", x.toString());
}

inline const Tensor* contiguous(const Tensor& x) {
  if (!x.is_contiguous()) throw failure("a cpu kernel was given a tensor that is not contiguous");
  return &x;
}

inline Array array(const Tensor& x) { return x.defined() ? Array{contiguous(x)->data_ptr(), storage_of(x)} : Array{}; }

inline StridedArray strided(const Tensor& x) {
  if (!x.defined() || x.is_contiguous()) return array(x);
  const std::optional<Index> gap = row_gap(x);
  if (!gap) throw failure("a cpu kernel was given a tensor whose rows are not contiguous");
  return {{x.data_ptr(), storage_of(x)}, x.numel() / x.size(0), *gap};
}

inline float* floats(const Tensor& x) { return x.defined() ? contiguous(x)->data_ptr<float>() : nullptr; }

inline const std::int64_t* integers(const Tensor& x) { return contiguous(x)->data_ptr<std::int64_t>(); }

inline Crew crew_of(std::optional<int> rehearsed_threads) {
  return {rehearsed_threads.value_or(at::get_num_threads()), rehearsed_threads.has_value()};
}

}  // namespace keel::cpu
