// A part of amx.cpp, which compiles it for the unit's instructions.
#pragma once

// A tile is 16 rows of 16 pairs, and a pair holds two neighbouring steps of depth. On the left a tile's row is a line,
// and on the right it is a pair of steps. So each side takes one order of memory as it comes, and transposes the other.
namespace keel::cpu::amx {

constexpr Index tile_lines = 16;
constexpr Index tile_floats = tile_lines * line_floats;

/// The first `count` of 32 bits, or none or all.
inline std::uint32_t first_bits(Index count) { return _bzhi_u32(~0U, std::clamp<Index>(count, 0, 32)); }

inline void transpose_in_place(float* tile) {
  __m512 rows[tile_lines];
  // The loads cross the 128-bit blocks, so that the shuffles need not.
#pragma GCC unroll 16
  for (Index i = 0; i < tile_lines; ++i) {
    const float* quad = tile + i % 4 * line_floats + i / 4 * 4;
    rows[i] = _mm512_broadcast_f32x4(_mm_load_ps(quad));
    rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0x00f0, _mm_load_ps(quad + 4 * line_floats));
    rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0x0f00, _mm_load_ps(quad + 8 * line_floats));
    rows[i] = _mm512_mask_broadcast_f32x4(rows[i], 0xf000, _mm_load_ps(quad + 12 * line_floats));
  }
#pragma GCC unroll 4
  for (Index i = 0; i < tile_lines; i += 4) {
    const __m512 low[]{_mm512_unpacklo_ps(rows[i], rows[i + 2]), _mm512_unpacklo_ps(rows[i + 1], rows[i + 3])};
    const __m512 high[]{_mm512_unpackhi_ps(rows[i], rows[i + 2]), _mm512_unpackhi_ps(rows[i + 1], rows[i + 3])};
    _mm512_store_ps(tile + i * line_floats, _mm512_unpacklo_ps(low[0], low[1]));
    _mm512_store_ps(tile + (i + 1) * line_floats, _mm512_unpackhi_ps(low[0], low[1]));
    _mm512_store_ps(tile + (i + 2) * line_floats, _mm512_unpacklo_ps(high[0], high[1]));
    _mm512_store_ps(tile + (i + 3) * line_floats, _mm512_unpackhi_ps(high[0], high[1]));
  }
}

/// The part of a factor that one tile holds. There may be no lines.
template <typename Element>
struct TileSource {
  const Element* data;
  Index stride;
  Index lines;
  Index depth;
};

template <bool contiguous, Index pieces>
HWY_INLINE void pack_row(const TileSource<std::uint16_t>& from, Index row, float* to) {
  if constexpr (contiguous) {
    const __mmask32 mask = row < from.lines ? first_bits(from.depth) : 0;
    _mm512_store_si512(to, _mm512_maskz_loadu_epi16(mask, from.data + row * from.stride));
  } else {
    const auto load = [&](Index at) {
      const __mmask16 mask = at < from.depth ? first_bits(from.lines) : 0;
      return _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(mask, from.data + at * from.stride));
    };
    _mm512_store_si512(to, _mm512_or_si512(load(2 * row), _mm512_slli_epi32(load(2 * row + 1), 16)));
  }
}

/// Takes the nearest bf16 number out of `x`. One that is not finite leaves a NaN, which the last piece keeps.
HWY_INLINE __m512i take_piece(__m512& x) {
  const __m512i piece =
      _mm512_and_si512(_mm512_add_epi32(_mm512_castps_si512(x), _mm512_set1_epi32(0x8000)), _mm512_set1_epi32(~0xffff));
  x = _mm512_sub_ps(x, _mm512_castsi512_ps(piece));
  return piece;
}

template <bool contiguous, Index pieces>
HWY_INLINE void pack_row(const TileSource<float>& from, Index row, float* to) {
  __m512 even;
  __m512 odd;
  if constexpr (contiguous) {
    const std::uint32_t mask = row < from.lines ? first_bits(from.depth) : 0;
    const __m512 first = _mm512_maskz_loadu_ps(mask, from.data + row * from.stride);
    const __m512 second = _mm512_maskz_loadu_ps(mask >> 16, from.data + row * from.stride + line_floats);
    if constexpr (pieces == 1)
      return _mm512_store_si512(to, reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(second, first)));
    const __m512i evens = _mm512_setr_epi32(0, 2, 4, 6, 8, 10, 12, 14, 16, 18, 20, 22, 24, 26, 28, 30);
    even = _mm512_permutex2var_ps(first, evens, second);
    odd = _mm512_permutex2var_ps(first, _mm512_add_epi32(evens, _mm512_set1_epi32(1)), second);
  } else {
    const auto load = [&](Index at) {
      return _mm512_maskz_loadu_ps(at < from.depth ? first_bits(from.lines) : 0, from.data + at * from.stride);
    };
    even = load(2 * row);
    odd = load(2 * row + 1);
  }
  if constexpr (pieces == 1) {
    const __m512i halves = reinterpret_cast<__m512i>(_mm512_cvtne2ps_pbh(odd, even));
    const __m512i counted = _mm512_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15);
    const __m512i in_turn =
        _mm512_add_epi32(_mm512_mullo_epi32(counted, _mm512_set1_epi32(0x10001)), _mm512_set1_epi32(16 << 16));
    _mm512_store_si512(to, _mm512_permutexvar_epi16(in_turn, halves));
  } else {
    const auto store = [&](Index piece, __m512i low, __m512i high) {
      _mm512_store_si512(to + 2 * piece * tile_floats, _mm512_or_si512(_mm512_srli_epi32(low, 16), high));
    };
    store(0, take_piece(even), take_piece(odd));
    store(1, take_piece(even), take_piece(odd));
    store(2, _mm512_castps_si512(even), _mm512_and_si512(_mm512_castps_si512(odd), _mm512_set1_epi32(~0xffff)));
  }
}

template <typename Element, bool contiguous, Index pieces>
HWY_FLATTEN void pack_tiles(const Factor& factor, Index lines, Index depth, Side side, const Panels& panels) {
  const Index stride = factor.stride;
  const auto pack_tile = [&](Index line, Index first) {
    const auto* data =
        static_cast<const Element*>(factor.data.data) + (contiguous ? line * stride + first : first * stride + line);
    float* tile = panels.from(line / step * step, first).data + line % step * line_floats;
    const auto pack_rows = [&](TileSource<Element> from) {
#pragma GCC unroll 2
      for (Index row = 0; row < tile_lines; ++row) pack_row<contiguous, pieces>(from, row, tile + row * line_floats);
    };
    // With constant sizes the masks fold away.
    if (line + tile_lines <= lines && first + step <= depth) {
      pack_rows({data, stride, tile_lines, step});
    } else {
      pack_rows({data, stride, lines - line, depth - first});
    }
    if (contiguous == (side == Side::left)) return;
    for (Index piece = 0; piece < pieces; ++piece) transpose_in_place(tile + 2 * piece * tile_floats);
  };
  // In the order of the factor's memory.
  const Index all_lines = round_up(lines, step);
  if constexpr (contiguous) {
    for (Index line = 0; line < all_lines; line += tile_lines) {
      for (Index first = 0; first < depth; first += step) pack_tile(line, first);
    }
  } else {
    for (Index first = 0; first < depth; first += step) {
      for (Index line = 0; line < all_lines; line += tile_lines) pack_tile(line, first);
    }
  }
}

inline void pack(const Factor& factor, Index lines, Index depth, Side side, const Panels& to) {
  constexpr std::array packers{std::array{pack_tiles<std::uint16_t, false, 1>, pack_tiles<std::uint16_t, true, 1>},
                               std::array{pack_tiles<float, false, 1>, pack_tiles<float, true, 1>},
                               std::array{pack_tiles<float, false, 3>, pack_tiles<float, true, 3>}};
  packers[!factor.data.is_fp32() ? 0
          : to.pieces == 1       ? 1
                                 : 2][factor.lines_are_contiguous](factor, lines, depth, side, to);
}

}  // namespace keel::cpu::amx
