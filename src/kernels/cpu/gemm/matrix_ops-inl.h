// The vector code of MatrixOps, for any arithmetic. Highway includes it once per target, hence the toggling guard.
#if defined(KEEL_KERNELS_CPU_MATRIX_OPS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef KEEL_KERNELS_CPU_MATRIX_OPS_INL_H
#undef KEEL_KERNELS_CPU_MATRIX_OPS_INL_H
#else
#define KEEL_KERNELS_CPU_MATRIX_OPS_INL_H
#endif

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "kernels/cpu/gemm/matrix_ops.h"
#include "kernels/cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::cpu::HWY_NAMESPACE {

// The sums take 24 of 32 registers, or 12 of 16.
constexpr Index tile_vectors = HWY_ARCH_X86 && HWY_TARGET > HWY_AVX3 ? 2 : 4;
constexpr Index tile_columns = tile_vectors * lanes;
// The right operand comes from the level 2 cache, whose latency this many steps of depth cover.
constexpr Index right_steps_ahead = 8;

HWY_INLINE void prefetch(const float* address) { __builtin_prefetch(address, 0, 3); }
HWY_INLINE void prefetch_to_level_2(const float* address) { __builtin_prefetch(address, 0, 2); }

/// Neighbouring tiles of a BlockProduct. Each is summed in registers.
struct Tiles {
  const float* left;
  const float* right;
  Rows out;
  Index count;
  bool accumulate;
  Lookahead* lookahead;  ///< Null if everything is in the cache.
  Rows rounded;
};

template <typename Arithmetic, Index rows, Index vectors>
HWY_FLATTEN void multiply_tiles(const BlockProduct& product, const Tiles& tiles) {
  const Index row_stride = product.left.row_stride;
  const Index left_step = product.left.depth_stride;
  const Index right_step = product.right.depth_stride;
  const Index depth = product.depth;
  for (Index tile = 0; tile < tiles.count; ++tile) {
    const float* left = tiles.left;
    const float* right = tiles.right + tile * product.right.panel_stride;
    const Rows out{tiles.out.data + tile * tile_columns, tiles.out.stride};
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
        for (Index v = 0; v < vectors; ++v)
          sums[r * vectors + v] = Arithmetic::multiply_add(factor, columns[v], sums[r * vectors + v]);
      }
      left += left_step;
      right += right_step;
    };

    Index done = 0;
    if (rows == tile_rows && tiles.lookahead != nullptr) {
      // The first tiles share the fetching of the next rows of the left operand.
      const Index next_rows = product.left.is_cold && 2 * tile < tile_rows ? (tiles.count < 3 ? tile_rows : 2) : 0;
      const float* upcoming = left + (tile_rows + 2 * tile) * row_stride;
      // Prefetches are spread out, because a burst of them stalls the loads that feed the arithmetic.
      for (Index round = 0; done + line_floats <= depth; done += line_floats, ++round) {
        if (round < rows) {
          for (Index column = 0; column < vectors * lanes; column += line_floats)
            prefetch_to_level_2(out[round] + column);
          for (Index column = 0; tiles.rounded.data != nullptr && column < vectors * lanes; column += 2 * line_floats)
            prefetch_to_level_2(tiles.rounded[round] + (tile * tile_columns + column) / 2);
        }
        for (Index row = 0; row < next_rows; ++row) prefetch_to_level_2(upcoming + row * row_stride + done);
        tiles.lookahead->fetch_line();
#pragma GCC unroll 4
        for (Index step = 0; step < line_floats; ++step) add_outer_product();
      }
    }
    if constexpr (rows == tile_rows) {
      for (; done + 8 <= depth; done += 8) {
#pragma GCC unroll 4
        for (Index step = 0; step < 8; ++step) add_outer_product();
      }
    }
    for (; done < depth; ++done) add_outer_product();

    if (tiles.accumulate) {
#pragma GCC unroll 24
      for (Index i = 0; i < rows * vectors; ++i)
        sums[i] = hn::Add(sums[i], hn::LoadU(float_tag, out[i / vectors] + i % vectors * lanes));
    }
#pragma GCC unroll 24
    for (Index i = 0; i < rows * vectors; ++i) hn::StoreU(sums[i], float_tag, out[i / vectors] + i % vectors * lanes);
  }
}

template <typename Arithmetic, Index... shape>
constexpr auto list_tile_kernels(std::integer_sequence<Index, shape...> /*shapes*/) {
  return std::array{&multiply_tiles<Arithmetic, shape / tile_vectors + 1, shape % tile_vectors + 1>...};
}

template <typename Arithmetic>
void multiply_any_tiles(const BlockProduct& product, const Tiles& tiles, Index rows, Index columns) {
  static constexpr auto kernels =
      list_tile_kernels<Arithmetic>(std::make_integer_sequence<Index, tile_rows * tile_vectors>());
  const auto kernel = kernels[(rows - 1) * tile_vectors + (columns - 1) / lanes];
  if (columns % lanes == 0) {
    kernel(product, tiles);
    return;
  }
  float whole_vectors[tile_rows * tile_columns];
  const Rows sums{whole_vectors, tile_columns};
  kernel(product, {tiles.left, tiles.right, sums, 1, false, tiles.lookahead});
  for (Index row = 0; row < rows; ++row) {
    for_each_vector(columns, [&](auto at) HWY_ATTR {
      const Floats sum = at.load(sums[row]);
      at.store(tiles.accumulate ? hn::Add(sum, at.load(tiles.out[row])) : sum, tiles.out[row]);
    });
  }
}

template <typename Arithmetic>
void multiply_block(const BlockProduct& product) {
  const Index whole_tiles = product.columns / tile_columns;
  const Index last_columns = product.columns % tile_columns;
  for (Index row = 0; row < product.rows; row += tile_rows) {
    const Index rows = std::min(tile_rows, product.rows - row);
    Lookahead* lookahead = product.first_ahead;
    if (lookahead != nullptr && lookahead->is_done()) lookahead = product.second_ahead;
    Tiles tiles{.left = product.left.data + row / tile_rows * product.left.panel_stride,
                .right = product.right.data,
                .out = {product.out[row], product.out.stride},
                .count = whole_tiles,
                .accumulate = product.accumulate,
                .lookahead = lookahead};
    if (product.rounded.data != nullptr) tiles.rounded = {product.rounded[row], product.rounded.stride};
    if (whole_tiles > 0) multiply_any_tiles<Arithmetic>(product, tiles, rows, tile_columns);
    if (last_columns == 0) continue;
    tiles.right += whole_tiles * product.right.panel_stride;
    tiles.out.data += whole_tiles * tile_columns;
    if (tiles.rounded.data != nullptr) tiles.rounded.data += whole_tiles * tile_columns / 2;
    tiles.count = 1;
    multiply_any_tiles<Arithmetic>(product, tiles, rows, last_columns);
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

HWY_FLATTEN inline void transpose(Rows from, Index rows, Index columns, Rows to) {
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

inline void prefetch_row(const float* row, Index count) {
  for (Index column = 0; column < count; column += line_floats) prefetch_to_level_2(row + column);
}

inline void pack_left(Rows from, Index depth, Index count, Rows to) {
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

inline void pack_right(Rows from, Index depth, Index count, Rows to) {
  for (Index step = 0; step < depth; ++step) {
    prefetch_row(from[step + pack_rows_ahead], count);
    for_each_vector(count, [&](auto at) HWY_ATTR {
      float* into = to[at.first / tile_columns] + step * tile_columns + at.first % tile_columns;
      hn::StoreU(at.load(from[step]), float_tag, into);
    });
  }
}

template <typename Arithmetic>
double spin(Index steps) {
  volatile float opaque = 0.5F;
  const Floats half = splat(opaque);
  Floats sums[tile_rows * tile_vectors];
#pragma GCC unroll 24
  for (Floats& sum : sums) sum = splat(opaque);
  for (Index step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Floats& sum : sums) sum = Arithmetic::multiply_add(half, half, sum);
  }
#pragma GCC unroll 24
  for (const Floats& sum : sums) opaque = hn::ReduceSum(float_tag, sum);
  return static_cast<double>(steps * tile_rows * tile_columns);
}

/// `Arithmetic::multiply_add(a, b, sum)` takes one step of depth.
template <typename Arithmetic>
const MatrixOps* list_ops_of() {
  static constexpr MatrixOps ops{lanes,      tile_columns,    multiply_block<Arithmetic>, transpose, pack_left,
                                 pack_right, spin<Arithmetic>};
  return &ops;
}

}  // namespace keel::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
