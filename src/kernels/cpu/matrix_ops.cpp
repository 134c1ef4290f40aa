#include "kernels/cpu/matrix_ops.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/matrix_ops.cpp"
#include <hwy/foreach_target.h>

#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {
namespace {

// The sums take 24 of 32 registers, or 12 of 16.
constexpr Index tile_vectors = HWY_ARCH_X86 && HWY_TARGET != HWY_AVX3 ? 2 : 4;
constexpr Index tile_columns = tile_vectors * lanes;
// The right operand comes from the level 2 cache, whose latency this many steps of depth cover.
constexpr Index right_steps_ahead = 8;

HWY_INLINE void prefetch(const float* address) { __builtin_prefetch(address, 0, 3); }
HWY_INLINE void prefetch_to_level_2(const float* address) { __builtin_prefetch(address, 0, 2); }

/// The part of a BlockProduct that is summed in registers.
struct Tile {
  const float* left;
  const float* right;
  Rows out;
  bool accumulate;
  const float* upcoming;  ///< Two rows of the left operand to prefetch, or null.
};

template <Index rows, Index vectors>
HWY_FLATTEN void multiply_tile(const BlockProduct& product, const Tile& tile) {
  const Index row_stride = product.left.row_stride;
  const Index left_step = product.left.depth_stride;
  const Index right_step = product.right.depth_stride;
  const float* left = tile.left;
  const float* right = tile.right;
  Floats sums[rows * vectors];
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = splat(0);

  const auto add_outer_product = [&]() HWY_ATTR {
    Floats columns[vectors];
#pragma GCC unroll 4
    for (Index v = 0; v < vectors; ++v) {
      columns[v] = hn::LoadU(float_tag, right + v * lanes);
      if (v * lanes % line_floats == 0) prefetch(right + v * lanes + right_steps_ahead * tile_columns);
    }
#pragma GCC unroll 6
    for (Index r = 0; r < rows; ++r) {
      const Floats factor = splat(left[r * row_stride]);
#pragma GCC unroll 4
      for (Index v = 0; v < vectors; ++v) sums[r * vectors + v] = hn::MulAdd(factor, columns[v], sums[r * vectors + v]);
    }
    left += left_step;
    right += right_step;
  };

  Index done = 0;
  if constexpr (rows == tile_rows && vectors == tile_vectors) {
    // Prefetches are spread out, because a burst of them stalls the loads that feed the arithmetic.
    for (Index round = 0; done + line_floats <= product.depth; done += line_floats, ++round) {
      if (round < rows) {
        for (Index column = 0; column < tile_columns; column += line_floats)
          prefetch_to_level_2(tile.out[round] + column);
      }
      if (tile.upcoming != nullptr) {
        prefetch_to_level_2(tile.upcoming + done);
        prefetch_to_level_2(tile.upcoming + row_stride + done);
      }
#pragma GCC unroll 4
      for (Index step = 0; step < line_floats; ++step) add_outer_product();
    }
  }
  for (; done < product.depth; ++done) add_outer_product();

  const Rows out = tile.out;
  if (tile.accumulate) {
#pragma GCC unroll 24
    for (Index i = 0; i < rows * vectors; ++i) {
      sums[i] = hn::Add(sums[i], hn::LoadU(float_tag, out[i / vectors] + i % vectors * lanes));
    }
  }
#pragma GCC unroll 24
  for (Index i = 0; i < rows * vectors; ++i) hn::StoreU(sums[i], float_tag, out[i / vectors] + i % vectors * lanes);
}

template <Index... shape>
constexpr auto list_tile_kernels(std::integer_sequence<Index, shape...> /*shapes*/) {
  return std::array{&multiply_tile<shape / tile_vectors + 1, shape % tile_vectors + 1>...};
}

void multiply_any_tile(const BlockProduct& product, const Tile& tile, Index rows, Index columns) {
  static constexpr auto kernels = list_tile_kernels(std::make_integer_sequence<Index, tile_rows * tile_vectors>());
  const auto kernel = kernels[(rows - 1) * tile_vectors + (columns - 1) / lanes];
  if (columns % lanes == 0) {
    kernel(product, tile);
    return;
  }
  float whole_vectors[tile_rows * tile_columns];
  const Rows sums{whole_vectors, tile_columns};
  kernel(product, {tile.left, tile.right, sums, false, tile.upcoming});
  for (Index row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](auto at) HWY_ATTR {
      const Floats sum = at.load(sums[row]);
      at.store(tile.accumulate ? hn::Add(sum, at.load(tile.out[row])) : sum, tile.out[row]);
    });
  }
}

void multiply(const BlockProduct& product) {
  const LeftOperand& left = product.left;
  for (Index row = 0; row < product.rows; row += tile_rows) {
    const float* left_panel = left.data + row / tile_rows * left.panel_stride;
    for (Index column = 0, panel = 0; column < product.columns; column += tile_columns, ++panel) {
      const bool prefetches = left.is_cold && 2 * panel < tile_rows;
      const Tile tile{.left = left_panel,
                      .right = product.right.data + panel * product.right.panel_stride,
                      .out = {product.out[row] + column, product.out.stride},
                      .accumulate = product.accumulate,
                      .upcoming = prefetches ? left_panel + (tile_rows + 2 * panel) * left.row_stride : nullptr};
      multiply_any_tile(product, tile, std::min(tile_rows, product.rows - row),
                        std::min(tile_columns, product.columns - column));
    }
  }
}

#if HWY_TARGET == HWY_SCALAR
constexpr Index strip_columns = 1;

HWY_INLINE void transpose_strip(Rows from, Rows to) { *to[0] = *from[0]; }
#else
constexpr Index strip_columns = 4;

/// Four floats from every fourth row.
template <typename Tag>
HWY_INLINE hn::Vec<Tag> load_quads(Tag tag, const float* from, Index stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    constexpr hn::Half<Tag> half;
    constexpr Index half_rows = hn::MaxLanes(half);
    return hn::Combine(tag, load_quads(half, from + half_rows * stride, stride), load_quads(half, from, stride));
  }
}

/// [lanes, 4] to [4, lanes]. The loads cross the 128-bit blocks, so that the shuffles need not.
HWY_INLINE void transpose_strip(Rows from, Rows to) {
  const Floats first = load_quads(float_tag, from[0], from.stride);
  const Floats second = load_quads(float_tag, from[1], from.stride);
  const Floats third = load_quads(float_tag, from[2], from.stride);
  const Floats fourth = load_quads(float_tag, from[3], from.stride);
  const auto store_pair = [&](Floats even_rows, Floats odd_rows, Index column) HWY_ATTR {
    hn::StoreU(hn::InterleaveLower(float_tag, even_rows, odd_rows), float_tag, to[column]);
    hn::StoreU(hn::InterleaveUpper(float_tag, even_rows, odd_rows), float_tag, to[column + 1]);
  };
  store_pair(hn::InterleaveLower(float_tag, first, third), hn::InterleaveLower(float_tag, second, fourth), 0);
  store_pair(hn::InterleaveUpper(float_tag, first, third), hn::InterleaveUpper(float_tag, second, fourth), 2);
}
#endif

HWY_FLATTEN void transpose(Rows from, Index rows, Index columns, Rows to) {
  const Index whole_rows = rows - rows % lanes;
  const Index whole_columns = columns - columns % strip_columns;
  for (Index row = 0; row < whole_rows; row += lanes) {
    for (Index column = 0; column < whole_columns; column += strip_columns) {
      transpose_strip({from[row] + column, from.stride}, {to[column] + row, to.stride});
    }
  }
  for (Index row = 0; row < rows; ++row) {
    for (Index column = row < whole_rows ? whole_columns : 0; column < columns; ++column) {
      to[column][row] = from[row][column];
    }
  }
}

// Short pieces of distant rows defeat the hardware's prefetcher.
constexpr Index pack_rows_ahead = 4;

void prefetch_row(const float* row, Index count) {
  for (Index column = 0; column < count; column += line_floats) prefetch_to_level_2(row + column);
}

void pack_left(Rows from, Index depth, Index count, Rows to) {
  constexpr Index copied = 8;  // One move, whose excess the next row overwrites.
  for (Index step = 0; step < depth; ++step) {
    const float* row = from[step];
    prefetch_row(from[step + pack_rows_ahead], count);
    float* into = to.data + step * tile_rows;
    Index first = 0;
    for (; first + copied <= count; first += tile_rows, into += to.stride) {
      std::memcpy(into, row + first, copied * sizeof(float));
    }
    for (; first < count; first += tile_rows, into += to.stride) {
      std::copy_n(row + first, std::min(tile_rows, count - first), into);
    }
  }
}

void pack_right(Rows from, Index depth, Index count, Rows to) {
  for (Index step = 0; step < depth; ++step) {
    prefetch_row(from[step + pack_rows_ahead], count);
    for_each_vector(count, [&](auto at) HWY_ATTR {
      float* into = to[at.first / tile_columns] + step * tile_columns + at.first % tile_columns;
      hn::StoreU(at.load(from[step]), float_tag, into);
    });
  }
}

const MatrixOps* list_matrix_ops() {
  static constexpr MatrixOps ops{lanes, tile_columns, multiply, transpose, pack_left, pack_right};
  return &ops;
}

}  // namespace
}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::cpu {

HWY_EXPORT(list_matrix_ops);

const MatrixOps& matrix_ops() { return *HWY_DYNAMIC_DISPATCH(list_matrix_ops)(); }

}  // namespace keel::cpu
#endif
