// A part of amx.cpp, which compiles it for the unit's instructions.
#pragma once

#include "kernels/cpu/amx/pack-inl.h"

// Tiles 0 to 3 hold a block of sums, 4 and 5 the left factor, and 6 and 7 the right.
namespace keel::cpu::amx {

constexpr Index row_bytes = 64;

inline void configure() {
  struct alignas(64) Shapes {
    std::uint8_t palette[16]{1};
    std::uint16_t bytes[16]{64, 64, 64, 64, 64, 64, 64, 64};
    std::uint8_t rows[16]{16, 16, 16, 16, 16, 16, 16, 16};
  };
  static constexpr Shapes shapes;
  _tile_loadconfig(&shapes);
}

inline void release() { _tile_release(); }

HWY_INLINE void zero_sums() {
  _tile_zero(0);
  _tile_zero(1);
  _tile_zero(2);
  _tile_zero(3);
}

HWY_INLINE void load_sums(Rows from) {
  HWY_FENCE;  // GCC does not know that a tile's load reads memory.
  _tile_loadd(0, from[0], 4 * from.stride);
  _tile_loadd(1, from[0] + line_floats, 4 * from.stride);
  _tile_loadd(2, from[tile_lines], 4 * from.stride);
  _tile_loadd(3, from[tile_lines] + line_floats, 4 * from.stride);
}

HWY_INLINE void store_sums(Rows to) {
  _tile_stored(0, to[0], 4 * to.stride);
  _tile_stored(1, to[0] + line_floats, 4 * to.stride);
  _tile_stored(2, to[tile_lines], 4 * to.stride);
  _tile_stored(3, to[tile_lines] + line_floats, 4 * to.stride);
}

/// Adds the product of two pieces. For one that it does not have, the last product's is used again.
template <bool streams_right>
HWY_INLINE void add_pieces(const float* left, const float* right, bool has_left, bool has_right) {
  if (has_left) _tile_loadd(4, left, row_bytes);
  if (has_right && streams_right) _tile_stream_loadd(6, right, row_bytes);
  if (has_right && !streams_right) _tile_loadd(6, right, row_bytes);
  _tile_dpbf16ps(0, 4, 6);
  if (!has_left) _tile_dpbf16ps(2, 5, 6);
  if (has_right && streams_right) _tile_stream_loadd(7, right + tile_floats, row_bytes);
  if (has_right && !streams_right) _tile_loadd(7, right + tile_floats, row_bytes);
  _tile_dpbf16ps(1, 4, 7);
  if (has_left) _tile_loadd(5, left + tile_floats, row_bytes);
  if (has_left) _tile_dpbf16ps(2, 5, 6);
  _tile_dpbf16ps(3, 5, 7);
}

/// Adds the product of two panels to the sums, and calls `meanwhile` once in each step, or twice if there are three
/// pieces.
template <Index pieces, bool streams_right, typename Work>
HWY_INLINE void add_panels(const float* left, const float* right, Index steps, const Work& meanwhile) {
  constexpr Index piece = 2 * tile_floats;
  const auto add = [&](Index of_left, Index of_right, bool has_left, bool has_right) {
    add_pieces<streams_right>(left + of_left * piece, right + of_right * piece, has_left, has_right);
  };
  for (Index done = 0; done < steps; ++done, left += pieces * piece, right += pieces * piece) {
    add(0, pieces - 1, true, true);
    if constexpr (pieces == 3) {
      // In an order that loads one piece at a time.
      add(0, 1, false, true);
      add(1, 1, true, false);
      meanwhile();
      add(1, 0, false, true);
      add(2, 0, true, false);
      add(0, 0, true, false);
    }
    meanwhile();
  }
}

/// Spreads `count` things evenly over a number of turns.
class Pace {
 public:
  Pace(Index count, Index turns) : rate_(divide_up(count * whole, turns)) {}

  template <typename Work>
  HWY_INLINE void take_turn(const Work& work) {
    for (due_ += rate_; due_ >= whole; due_ -= whole) work();
  }

 private:
  static constexpr Index whole = 256;

  Index rate_;
  Index due_ = 0;
};

/// Does a Fetch in small parts, because a burst of prefetches stalls the loads that feed the tiles.
class PacedFetch {
 public:
  PacedFetch(const Fetch& fetch, Index turns) : shared_(fetch.from), pace_(fetch.lines, turns) {
    if (shared_ != nullptr) own_ = *shared_;
  }

  HWY_INLINE void take_turn() {
    if (!own_.is_done()) pace_.take_turn([this] { own_.fetch_line(); });
  }

  void finish() const {
    if (shared_ != nullptr) *shared_ = own_;
  }

 private:
  Lookahead* shared_;
  Lookahead own_;  // A copy stays in registers.
  Pace pace_;
};

/// A block of sums on its way to the result, a row at a time.
class FinishedBlock {
 public:
  explicit FinishedBlock(const PanelProduct& product)
      : product_(product),
        out_step_(product.out_stride * product.out.element_bytes()),
        start_step_(product.start_stride * product.start.element_bytes()) {}

  void take(Index row, Index column, float* sums) {
    store_sums({sums, step});
    sums_ = sums;
    end_ = sums + std::min(step, product_.rows - row) * step;
    columns_ = first_bits(product_.columns - column);
    later_columns_ = columns_ >> 16;
    out_ = static_cast<std::byte*>((product_.out + (row * product_.out_stride + column)).data);
    if (product_.start)
      start_ = static_cast<std::byte*>((product_.start + (row * product_.start_stride + column)).data);
  }

  bool is_written() const { return sums_ == end_; }

  /// It also fetches that row of the next block.
  template <bool out_is_fp32>
  HWY_INLINE void write_row() {
    if (is_written()) return;
    __m512 first = _mm512_load_ps(sums_);
    __m512 second = _mm512_load_ps(sums_ + line_floats);
    if (start_ != nullptr) {
      const bool is_fp32 = product_.start.is_fp32();
      first = _mm512_add_ps(first, is_fp32 ? _mm512_maskz_loadu_ps(columns_, start_) : widen(columns_, start_));
      second = _mm512_add_ps(second, is_fp32 ? _mm512_maskz_loadu_ps(later_columns_, start_ + row_bytes)
                                             : widen(later_columns_, start_ + row_bytes / 2));
      start_ += start_step_;
    }
    if constexpr (out_is_fp32) {
      _mm512_mask_storeu_ps(out_, columns_, first);
      _mm512_mask_storeu_ps(out_ + row_bytes, later_columns_, second);
      __builtin_prefetch(out_ + 2 * row_bytes, 0, 2);
      __builtin_prefetch(out_ + 3 * row_bytes, 0, 2);
    } else {
      _mm512_mask_storeu_epi16(out_, columns_, reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second, first)));
      __builtin_prefetch(out_ + row_bytes, 0, 2);
    }
    out_ += out_step_;
    sums_ += step;
  }

 private:
  static HWY_INLINE __m512 widen(__mmask16 mask, const std::byte* from) {
    return _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from)), 16));
  }

  const PanelProduct& product_;
  Index out_step_;
  Index start_step_;
  const float* sums_ = nullptr;
  const float* end_ = nullptr;
  __mmask32 columns_ = 0;
  __mmask16 later_columns_ = 0;
  std::byte* out_ = nullptr;
  std::byte* start_ = nullptr;
};

/// A panel of the left factor stays in the level 1 cache while the right factor streams past. All else is done by the
/// vector unit while the matrix unit works.
template <Index pieces, bool out_is_fp32>
HWY_FLATTEN void multiply_blocks(const PanelProduct& shared) {
  const PanelProduct product = shared;
  const Index steps = divide_up(product.depth, step);
  const Index turns = pieces == 1 ? steps : 2 * steps;
  const Index all_turns = turns * divide_up(product.rows, step) * divide_up(product.columns, step);
  PacedFetch first_ahead(product.first_ahead, all_turns);
  PacedFetch second_ahead(product.second_ahead, all_turns);
  alignas(64) float sums[step * step];
  FinishedBlock finished(product);
  Pace writing(step, turns);
  for (Index row = 0; row < product.rows; row += step) {
    for (Index column = 0; column < product.columns; column += step) {
      zero_sums();
      add_panels<pieces, true>(product.left.from(row, 0).data, product.right.from(column, 0).data, steps, [&] {
        first_ahead.take_turn();
        second_ahead.take_turn();
        writing.take_turn([&] { finished.write_row<out_is_fp32>(); });
      });
      finished.take(row, column, sums);
    }
  }
  while (!finished.is_written()) finished.write_row<out_is_fp32>();
  first_ahead.finish();
  second_ahead.finish();
}

inline void multiply(const PanelProduct& product) {
  constexpr std::array kernels{std::array{multiply_blocks<1, false>, multiply_blocks<1, true>},
                               std::array{multiply_blocks<3, false>, multiply_blocks<3, true>}};
  kernels[product.left.pieces != 1][product.out.is_fp32()](product);
}

template <Index pieces>
HWY_FLATTEN void multiply_blocks_in_cache(const PanelProduct& product) {
  const Index steps = divide_up(product.depth, step);
  const Index blocks = divide_up(product.rows, step) * divide_up(product.columns, step);
  PacedFetch ahead(product.first_ahead, blocks);
  for (Index row = 0; row < product.rows; row += step) {
    for (Index column = 0; column < product.columns; column += step) {
      const Rows out{product.out.floats() + row * product.out_stride + column, product.out_stride};
      product.start ? load_sums(out) : zero_sums();
      add_panels<pieces, false>(product.left.from(row, 0).data, product.right.from(column, 0).data, steps, [] {});
      ahead.take_turn();
      store_sums(out);
    }
  }
  ahead.finish();
}

inline void multiply_in_cache(const PanelProduct& product) {
  product.left.pieces == 1 ? multiply_blocks_in_cache<1>(product) : multiply_blocks_in_cache<3>(product);
}

inline double spin(Index steps) {
  for (Index done = 0; done < steps; ++done) add_pieces<false>(nullptr, nullptr, false, false);
  return static_cast<double>(steps * step * step * step);
}

}  // namespace keel::cpu::amx
