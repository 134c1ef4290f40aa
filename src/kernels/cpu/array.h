#pragma once

#include <cstddef>
#include <cstdint>

namespace keel::cpu {

using Index = std::int64_t;

/// Floats in a cache line, and in the widest vector.
constexpr Index line_floats = 16;

/// Who does a kernel's work.
struct Crew {
  int threads = 1;
  /// The tensors have no data. The kernel takes its workspace, on the Meta device, and computes nothing.
  bool rehearses = false;
};

enum class Storage { fp32, bf16, fp16 };

/// A pointer to numbers whose type is known only at run time. It is null for an absent tensor.
struct Array {
  void* data = nullptr;
  Storage storage = Storage::fp32;

  explicit operator bool() const { return data != nullptr; }
  bool is_fp32() const { return storage == Storage::fp32; }
  float* floats() const { return static_cast<float*>(data); }
  Index element_bytes() const { return is_fp32() ? 4 : 2; }
  Array operator+(Index count) const { return {static_cast<std::byte*>(data) + count * element_bytes(), storage}; }
};

/// An array that skips `gap` elements after each row of `width`.
struct StridedArray {
  StridedArray(Array first = {}, Index row_width = 0, Index row_gap = 0)
      : start(first), width(row_width), gap(row_gap) {}

  explicit operator bool() const { return static_cast<bool>(start); }
  /// The place of that element, as counted without the gaps.
  Array at(Index element) const { return start + (gap == 0 ? element : element + element / width * gap); }

  Array start;
  Index width;
  Index gap;
};

/// fp32 rows that start `stride` elements apart.
struct Rows {
  float* data = nullptr;
  Index stride = 0;

  float* operator[](Index row) const { return data + row * stride; }
};

}  // namespace keel::cpu
