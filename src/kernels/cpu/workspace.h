#pragma once

#include <memory>

#include "kernels/cpu/array.h"

namespace keel::cpu {

/// Uninitialised fp32 memory from ATen's allocator, in equal parts that each start on a cache line.
class Workspace {
 public:
  Workspace(Crew crew, Index parts, Index floats_per_part);

  float* part(Index index) const { return memory_.get() + index * stride_; }

 private:
  Index stride_;
  std::shared_ptr<float> memory_;
};

/// Cuts consecutive pieces from a part of a Workspace.
class Carver {
 public:
  explicit Carver(float* memory) : next_(memory) {}

  float* take(Index floats) {
    float* piece = next_;
    next_ += floats;
    return piece;
  }

 private:
  float* next_;
};

}  // namespace keel::cpu
