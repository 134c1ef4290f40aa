#pragma once

#include "base/numbers.h"
#include "kernels/cpu/gemm/gemm.h"
#include "kernels/cpu/gemm/lookahead.h"

// Intel's matrix unit, which multiplies tiles of bf16 numbers and sums in fp32.
//
// An fp32 number is exactly the sum of three bf16 pieces. Of the nine products of two numbers' pieces, the three
// smallest are together below fp32's rounding, so six make an fp32 product. That is still faster than the vector unit.
// The matrix unit takes subnormal numbers as zero, so factors below 2^-110 lose bits; an infinite one gives NaN.
namespace keel::cpu::amx {

/// The rows, columns and depth of the smallest product: two tiles by two.
constexpr Index step = 32;

enum class Side { left, right };

constexpr Index pieces_of(Storage storage) { return storage == Storage::fp32 ? 3 : 1; }
constexpr Index products_of(Index pieces) { return pieces * (pieces + 1) / 2; }

/// A factor, cut into panels of `step` lines. A panel is [depth / step, pieces, 2 tiles]. Zeros fill the last steps.
struct Panels {
  float* data = nullptr;
  Index pieces = 1;
  Index depth = 0;  ///< That they have room for.

  static constexpr Index floats_for(Index lines, Index depth, Index pieces) {
    return round_up(lines, step) * round_up(depth, step) * pieces / 2;
  }

  /// From that line and depth on, which are multiples of `step`.
  Panels from(Index line, Index first_depth) const {
    return {data + floats_for(line, depth, pieces) + floats_for(step, first_depth, pieces), pieces, depth};
  }
};

/// out [rows, columns] = left x right, plus `start`.
struct PanelProduct {
  Panels left;
  Panels right;
  Index rows = 0;
  Index columns = 0;
  Index depth = 0;
  Array out;
  Index out_stride = 0;
  Array start;  ///< Optional, and may be `out`.
  Index start_stride = 0;
  Fetch first_ahead;
  Fetch second_ahead;
};

/// Single-threaded work on blocks that fit in the cache.
struct Ops {
  /// From bf16, or from fp32: rounded to one piece, or split into three.
  void (*pack)(const Factor& factor, Index lines, Index depth, Side side, const Panels& to);
  void (*multiply)(const PanelProduct& product);
  /// Faster if the depth is small. `out` is fp32, in the cache, and has room for whole steps. `start` is it, or absent.
  void (*multiply_in_cache)(const PanelProduct& product);
  /// Takes that many steps that touch no memory, and returns their multiply-adds.
  double (*spin)(Index steps);
  void (*configure)();
  void (*release)();
};

/// Null unless the processor has the unit, and the system lets this process use it.
const Ops* ops();

/// A thread multiplies only while it has one of these, since other libraries shape the tiles in their own way.
class TileScope {
 public:
  /// With no `ops`, it does nothing.
  explicit TileScope(const Ops* ops) : ops_(ops) {
    if (ops_ != nullptr) ops_->configure();
  }
  TileScope(const TileScope&) = delete;
  TileScope& operator=(const TileScope&) = delete;
  ~TileScope() {
    if (ops_ != nullptr) ops_->release();
  }

 private:
  const Ops* ops_;
};

}  // namespace keel::cpu::amx
