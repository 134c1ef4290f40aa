#pragma once

#include <bit>

#include "base/error.h"
#include "base/numbers.h"
#include "kernels/cuda/device/launch.h"
#include "kernels/cuda/gpu.h"
#include "kernels/row_gap.h"

namespace keel::cuda {

/// Threads for a loop of `count` steps, such that few of them idle.
inline int team_for(std::int64_t count) {
  if (count <= warp_threads) return static_cast<int>(std::bit_ceil(static_cast<unsigned>(count)));
  return static_cast<int>(round_up(divide_up(count, divide_up(count, most_team_threads)), warp_threads));
}

/// Turns a kernel's tensors into addresses, refusing any that it would misread, and then starts it with the widest
/// loads that they allow.
class Launcher {
 public:
  Launcher(const Gpu& gpu, at::ScalarType dtype) : gpu_(gpu), dtype_(dtype) {
    if (dtype != at::kFloat && !is_16_bit(dtype)) throw failure("the CUDA kernels take no {}", c10::toString(dtype));
  }

  /// An optional tensor of `count` elements of the kernel's dtype, which it loads or stores in packs.
  void* elements(const Tensor& tensor, std::int64_t count) { return packed(tensor, dtype_, count); }
  /// The same, for one whose rows may lie apart.
  Strided strided(const Tensor& tensor, std::int64_t count) {
    if (!tensor.defined() || tensor.is_contiguous()) return {elements(tensor, count), count, 0};
    const std::optional<std::int64_t> gap = row_gap(tensor);
    if (!gap) throw failure("a CUDA kernel got a tensor whose rows are not contiguous");
    const std::int64_t width = tensor.numel() / tensor.size(0);
    if (!is_aligned(tensor) || width % longest_pack != 0 || *gap % longest_pack != 0) are_aligned_ = false;
    return {start_of(tensor, dtype_, count), width, *gap};
  }
  float* floats(const Tensor& tensor, std::int64_t count) {
    return static_cast<float*>(packed(tensor, at::kFloat, count));
  }
  void* bf16s(const Tensor& tensor, std::int64_t count) { return packed(tensor, at::kBFloat16, count); }
  /// One that it takes an element at a time.
  template <typename T>
  T* singles(const Tensor& tensor, std::int64_t count) const {
    return static_cast<T*>(address(tensor, c10::CppTypeToScalarType<T>::value, count));
  }

  /// A thread for each pack of `rows` runs of `width` elements.
  template <typename Kernel>
  void by_packs(const Kernel& kernel, std::int64_t rows, std::int64_t width) const {
    start(kernel, width, rows * packs_in<Kernel>(width), 1);
  }

  /// A team for each row.
  template <typename Kernel>
  void by_rows(const Kernel& kernel, std::int64_t rows, std::int64_t width) const {
    if (width > 0) start(kernel, width, rows, team_for(packs_in<Kernel>(width)));
  }

  /// A team for each pack of columns.
  template <typename Kernel>
  void by_columns(const Kernel& kernel, std::int64_t rows, std::int64_t width) const {
    start(kernel, width, packs_in<Kernel>(width), team_for(rows));
  }

  /// `width` must be whole packs for any to be used.
  template <typename Kernel>
  void start(const Kernel& kernel, std::int64_t width, std::int64_t teams, int threads) const {
    const Element element = dtype_ == at::kFloat ? Element::fp32 : dtype_ == at::kHalf ? Element::fp16 : Element::bf16;
    if (teams > 0) gpu_.launch({kernel, element, is_packed<Kernel>(width), teams, threads});
  }

 private:
  static constexpr int longest_pack = 8;

  template <typename Kernel>
  bool is_packed(std::int64_t width) const {
    static_assert(longest_pack % Kernel::pack == 0);
    return are_aligned_ && width % Kernel::pack == 0;
  }

  template <typename Kernel>
  std::int64_t packs_in(std::int64_t width) const {
    return is_packed<Kernel>(width) ? width / Kernel::pack : width;
  }

  void* packed(const Tensor& tensor, at::ScalarType dtype, std::int64_t count) {
    if (tensor.defined() && !is_aligned(tensor)) are_aligned_ = false;
    return address(tensor, dtype, count);
  }

  void* address(const Tensor& tensor, at::ScalarType dtype, std::int64_t count) const {
    if (!tensor.defined()) return nullptr;
    if (!tensor.is_contiguous()) throw failure("a CUDA kernel got a tensor that is not contiguous");
    return start_of(tensor, dtype, count);
  }

  void* start_of(const Tensor& tensor, at::ScalarType dtype, std::int64_t count) const {
    if (tensor.scalar_type() != dtype || tensor.numel() != count || tensor.device() != gpu_.where()) {
      throw failure("a CUDA kernel needs {} of {} on {}, but got {} of {} on {}", count, c10::toString(dtype),
                    gpu_.where().str(), tensor.numel(), c10::toString(tensor.scalar_type()), tensor.device().str());
    }
    return tensor.is_meta() ? nullptr : tensor.data_ptr();
  }

  const Gpu& gpu_;
  at::ScalarType dtype_;
  bool are_aligned_ = true;
};

}  // namespace keel::cuda
