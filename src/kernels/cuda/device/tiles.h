#pragma once

#include "kernels/cuda/device/team.h"

// Matrix products on tensor cores, for kernels that a block of four warps runs in step. A warp takes 16 of the block's
// 64 rows. Such a kernel has `template <int Width> void run(Block& block) const`, and its threads differ only inside
//
//   block.each(work)                     work(thread), with no barrier
//   Own<Block, V>                        A V for each thread, indexed by the thread. On a GPU it is a register.
//   block.shared<S>()                    The block's shared memory, as an S
//   block.fetch(to, from, is_present)    Inside each(): starts to copy 16 bytes to shared memory, or zeros (cp.async)
//   block.barrier()                      Waits for all threads, and for their copies
//   block.matrices<Transposes>(row_of)   Four 8 x 8 matrices, of which each thread names a row (ldmatrix)
//   block.multiply_add(sums, a, b, n)    16 x 8 sums += 16 x 16 by 16 x 8, whose two words are b[2n] on (mma.m16n8k16)
//   block.swap(values, distance)         Each thread gets the value of thread ^ distance
//   Block::narrow(low, high), Block::widen(word)   Between two floats and a word of two 16-bit numbers
//
// The host does each of these as the PTX manual describes it, so the tests also run the layouts below.
namespace keel::cuda {

constexpr int block_threads = 4 * warp_threads;
constexpr int block_rows = 64;

using Bits16 = std::uint16_t;
/// A thread's share of four 8 x 8 matrices.
using Fragment = std::array<std::uint32_t, 4>;

template <typename Block, typename Value>
using Own = typename Block::template PerThread<Value>;

/// Rows in shared memory. With 16 bytes after each, the eight rows of a matrix lie in different banks.
template <int Rows, int Width>
struct alignas(widest_load_bytes) SharedRows {
  Bits16 values[Rows][Width + 8];
};

/// The start of some rows in global memory. Both it and the stride are multiples of 16 bytes.
struct GlobalRows {
  Bits16* data;
  Index stride;
  int count;
  int width;
};

/// A thread has parts of two rows of a tile. `which` is 0 or 1.
KEEL_DEVICE int row_of(int thread, int which) {
  return thread / warp_threads * 16 + thread % warp_threads / 4 + 8 * which;
}

/// The block's rows of a matrix in fp32, spread over its threads as the tensor cores leave them.
template <typename Block, int Columns>
struct Tile {
  std::array<Own<Block, Floats<4>>, Columns / 8> parts;

  /// A thread's two neighbouring values in one of its rows, of the columns from 8 * part on.
  KEEL_DEVICE float& at(int thread, int which, int part, int neighbour) {
    return parts[part][thread][2 * which + neighbour];
  }

  /// Calls work(part, column) for the first of each two neighbours that a thread has in a row.
  KEEL_DEVICE static void for_pairs(int thread, const auto& work) {
    for_lanes<Columns / 8>([&](int part) { work(part, 8 * part + 2 * (thread % 4)); });
  }

  /// Calls work(which, column, value, its counterparts in the `others`) for each of a thread's values.
  KEEL_DEVICE void for_values(int thread, const auto& work, auto&... others) {
    for_pairs(thread, [&](int part, int column) {
      for_lanes<4>(
          [&](int i) { work(i / 2, column + i % 2, parts[part][thread][i], others.parts[part][thread][i]...); });
    });
  }
};

/// Fills `to` up with zeros. It can be read after the next barrier.
template <typename Block, int Rows, int Width>
KEEL_DEVICE void fetch_rows(Block& block, SharedRows<Rows, Width>& to, const GlobalRows& from) {
  constexpr int pieces_in_row = Width / 8;
  block.each([&](int thread) {
    for_lanes<Rows * pieces_in_row / block_threads>([&](int round) {
      const int row = (round * block_threads + thread) / pieces_in_row;
      const int column = thread % pieces_in_row * 8;
      const bool is_present = row < from.count && column < from.width;
      block.fetch(&to.values[row][column], is_present ? from.data + row * from.stride + column : from.data, is_present);
    });
  });
}

/// Stores each row times its factor.
template <typename Block, int Width>
KEEL_DEVICE void store_rows(Block& block, Tile<Block, Width>& tile, const GlobalRows& to, const auto& factor_of) {
  block.each([&](int thread) {
    for_lanes<2>([&](int which) {
      const int row = row_of(thread, which);
      if (row >= to.count) return;
      const float factor = factor_of(thread, which);
      tile.for_pairs(thread, [&](int part, int column) {
        if (column >= to.width) return;
        const std::uint32_t word =
            Block::narrow(tile.at(thread, which, part, 0) * factor, tile.at(thread, which, part, 1) * factor);
        *reinterpret_cast<Pack<Bits16, 2>*>(to.data + row * to.stride +
                                            column) = {{static_cast<Bits16>(word), static_cast<Bits16>(word >> 16)}};
      });
    });
  });
}

/// The dot product of each of the block's rows with each of the others.
template <typename Block, int Rows, int Width>
KEEL_DEVICE Tile<Block, Rows> dot_products(Block& block, const SharedRows<block_rows, Width>& own,
                                           const SharedRows<Rows, Width>& others) {
  Tile<Block, Rows> sums{};
  for_lanes<Width / 16>([&](int k) {
    const auto a = block.template matrices<false>([&](int thread) {
      return &own.values[thread / warp_threads * 16 + thread % 16][16 * k + thread / 16 % 2 * 8];
    });
    for_lanes<Rows / 16>([&](int n) {
      const auto b = block.template matrices<false>([&](int thread) {
        return &others.values[16 * n + thread / 16 % 2 * 8 + thread % 8][16 * k + thread / 8 % 2 * 8];
      });
      for_lanes<2>([&](int half) { block.multiply_add(sums.parts[2 * n + half], a, b, half); });
    });
  });
  return sums;
}

/// sums += weights x others, with the weights rounded to 16 bits. They are already where the tensor cores want them.
template <typename Block, int Rows, int Width>
KEEL_DEVICE void add_weighted_rows(Block& block, Tile<Block, Width>& sums, Tile<Block, Rows>& weights,
                                   const SharedRows<Rows, Width>& others) {
  for_lanes<Rows / 16>([&](int k) {
    Own<Block, Fragment> a;
    block.each([&](int thread) {
      for_lanes<4>([&](int i) {
        a[thread][i] =
            Block::narrow(weights.at(thread, i % 2, 2 * k + i / 2, 0), weights.at(thread, i % 2, 2 * k + i / 2, 1));
      });
    });
    for_lanes<Width / 16>([&](int n) {
      const auto b = block.template matrices<true>(
          [&](int thread) { return &others.values[16 * k + thread % 16][16 * n + thread / 16 % 2 * 8]; });
      for_lanes<2>([&](int half) { block.multiply_add(sums.parts[2 * n + half], a, b, half); });
    });
  });
}

/// Combines the values of the four threads that share two rows. All four get the same bits.
template <typename Block>
KEEL_DEVICE void combine_in_rows(Block& block, Own<Block, Floats<2>>& values, const auto& combine) {
  for_lanes<2>([&](int round) {
    const auto others = block.swap(values, 1 << round);
    block.each([&](int thread) {
      for_lanes<2>([&](int which) { values[thread][which] = combine(values[thread][which], others[thread][which]); });
    });
  });
}

/// Calls work(stage, first) for each `Step` rows from `begin` to `end`, while fetch(stage, first) brings the next into
/// the other of two stages. There must be a barrier between two sweeps.
template <int Step, typename Block>
KEEL_DEVICE void sweep(Block& block, int begin, int end, const auto& fetch, const auto& work) {
  if (begin < end) fetch(0, begin);
  for (int first = begin, stage = 0; first < end; first += Step, stage ^= 1) {
    block.barrier();
    if (first + Step < end) fetch(stage ^ 1, first + Step);
    work(stage, first);
  }
}

}  // namespace keel::cuda
