#pragma once

#include <utility>

#include "kernels/cpu/attention/tile_products.h"
#include "kernels/cpu/gemm/matrix_ops.h"

namespace keel::cpu {

/// Computes `describe(lanes, keys)` for each run of lanes that need equally many of the keys.
template <typename Describe>
void multiply_runs(const MatrixOps& ops, const Meeting& meeting, const Describe& describe) {
  for (Index first = 0, end = line_floats; first < meeting.lanes; end += line_floats) {
    const Index keys = meeting.keys[first / line_floats];
    if (end < meeting.lanes && meeting.keys[end / line_floats] == keys) continue;
    const Range run{std::exchange(first, end), end};
    if (keys == 0) continue;
    BlockProduct product = describe(run, keys);
    if (!meeting.next_values->is_done()) {
      product.first_ahead = meeting.next_keys;
      product.second_ahead = meeting.next_values;
    }
    ops.multiply(product);
  }
}

}  // namespace keel::cpu
