#include "kernels/cpu/gemm.h"

#include <unistd.h>

#include <algorithm>
#include <limits>

#include "base/numbers.h"
#include "kernels/cpu/matrix_ops.h"
#include "kernels/cpu/stage.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

// The result is cut into a grid of independent tasks. A task packs a block of the right factor, which then stays
// in its core's level 2 cache while the rows of the left factor stream past.
namespace keel::cpu {
namespace {

/// Below this many multiply-adds for each, more threads cost more than they save.
constexpr Index least_work_per_thread = Index{1} << 17;
/// Up to this many rows, packing the right factor costs more than the product.
constexpr Index most_rows_for_dots = 3;
/// A 16-bit result is summed in fp32 scratch memory, which this bounds.
constexpr Index most_staged_rows = 768;
/// The 16-bit lines, or steps of depth, that are widened at a time on their way to being packed.
constexpr Index strip_height = 16;
/// The rows of the left factor that are packed or widened at a time.
constexpr Index left_block_rows = 16 * tile_rows;
/// A block of the right factor is at most this deep and this wide.
constexpr Index deepest_block = 640;
constexpr Index widest_block = 2048;

/// Half of the level 2 cache, within bounds.
Index right_block_floats() {
  Index cache_bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
  cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  return std::clamp<Index>(cache_bytes / 2, 256 << 10, 1024 << 10) / Index{sizeof(float)};
}

/// Part `index` of `parts` nearly equal ones, cut at multiples of `unit`.
Range even_part(Index size, Index unit, Index index, Index parts) {
  const Index units = divide_up(size, unit);
  return {index * units / parts * unit, std::min(size, (index + 1) * units / parts * unit)};
}

Index largest_part(Index size, Index unit, Index parts) { return divide_up(divide_up(size, unit), parts) * unit; }

class BlockedProduct {
 public:
  BlockedProduct(const Gemm& gemm, Crew crew) : gemm_(gemm), crew_(crew), threads_(crew.threads) {
    // Packing the left factor is repeated for each block of columns, so it calls for wide and shallow blocks.
    const Index most_depth = gemm.left.lines_are_contiguous ? deepest_block : 256;
    depth_parts_ = divide_up(gemm.depth, most_depth);
    block_depth_ = largest_part(gemm.depth, line_floats, depth_parts_);
    choose_grid();
  }

  void run() const {
    const Index rows = largest_part(gemm_.rows, tile_rows, row_parts_);
    const Index columns = largest_part(gemm_.columns, ops_.tile_columns, column_parts_);
    const Index right_size = block_depth_ * columns;
    const Index left_size = left_block_rows / tile_rows * left_panel_stride();
    const Index strip_size = strip_height * std::max({block_depth_, columns, left_block_rows});
    const Index sums_size = gemm_.out.is_fp32() ? 0 : rows * columns;
    const Workspace workspace(crew_, threads_, most_scratch());
    run_tasks(row_parts_ * column_parts_, crew_, [&](Index task, int worker) {
      Carver memory(workspace.part(worker));
      const Scratch scratch{
          memory.take(right_size), memory.take(left_size), memory.take(strip_size), {memory.take(sums_size), columns}};
      compute(even_part(gemm_.rows, tile_rows, task % row_parts_, row_parts_),
              even_part(gemm_.columns, ops_.tile_columns, task / row_parts_, column_parts_), scratch);
    });
  }

 private:
  struct Scratch {
    float* right;
    float* left;
    float* strip;
    Rows sums;
  };

  /// The extra line keeps the panels in different cache sets, and takes what pack_left writes past the end.
  Index left_panel_stride() const { return tile_rows * block_depth_ + line_floats; }

  /// The most tiles of columns in a block.
  Index block_tiles() const {
    return std::min(divide_up(right_block_floats(), block_depth_ * ops_.tile_columns),
                    widest_block / ops_.tile_columns);
  }

  /// A bound on one thread's Scratch that holds for any grid, so that a short micro-batch needs no more than a full
  /// one. Only products with an fp32 result have a depth that follows the batch.
  Index most_scratch() const {
    const Index columns = round_up(gemm_.columns, ops_.tile_columns);
    const Index right = std::min(right_block_floats() + deepest_block * ops_.tile_columns, deepest_block * columns);
    const Index left = left_block_rows / tile_rows * (tile_rows * deepest_block + line_floats);
    const Index sums = round_up(std::min(gemm_.rows, most_staged_rows), tile_rows) *
                       std::min(columns, block_tiles() * ops_.tile_columns);
    return right + left + strip_height * widest_block + (gemm_.out.is_fp32() ? 0 : sums);
  }

  /// Picks the grid whose slowest thread finishes first.
  void choose_grid() {
    // What fetching and packing one line costs, in multiply-adds for each step of depth.
    const Index row_cost = gemm_.left.lines_are_contiguous ? 8 : 24;
    constexpr Index column_cost = 24;
    const Index column_tiles = divide_up(gemm_.columns, ops_.tile_columns);
    const Index least_column_parts = divide_up(column_tiles, block_tiles());
    const Index least_row_parts = gemm_.out.is_fp32() ? 1 : divide_up(gemm_.rows, most_staged_rows);
    const Index most_column_parts = std::min(column_tiles, least_column_parts + threads_ - 1);
    const Index most_row_parts = std::min(divide_up(gemm_.rows, tile_rows), least_row_parts + threads_ - 1);
    Index best = std::numeric_limits<Index>::max();
    for (Index column_parts = least_column_parts; column_parts <= most_column_parts; ++column_parts) {
      const Index columns = largest_part(gemm_.columns, ops_.tile_columns, column_parts);
      for (Index row_parts = least_row_parts; row_parts <= most_row_parts; ++row_parts) {
        const Index rows = largest_part(gemm_.rows, tile_rows, row_parts);
        const Index cost =
            divide_up(row_parts * column_parts, threads_) * (rows * columns + rows * row_cost + columns * column_cost);
        if (cost >= best) continue;
        best = cost;
        row_parts_ = row_parts;
        column_parts_ = column_parts;
      }
    }
  }

  void compute(Range rows, Range columns, const Scratch& scratch) const {
    const Array out = gemm_.out + (rows.begin * gemm_.columns + columns.begin);
    const Rows sums = out.is_fp32() ? Rows{out.floats(), gemm_.columns} : scratch.sums;
    if (!out.is_fp32() && gemm_.accumulate) widen_rows(out, gemm_.columns, rows.size(), columns.size(), sums);
    for (Index part = 0; part < depth_parts_; ++part) {
      const Range depth = even_part(gemm_.depth, line_floats, part, depth_parts_);
      const RightOperand right = right_block(columns, depth, scratch);
      for (Index first = rows.begin; first < rows.end; first += left_block_rows) {
        const Range block{first, std::min(rows.end, first + left_block_rows)};
        ops_.multiply({.left = left_block(block, depth, scratch),
                       .right = right,
                       .out = {sums[first - rows.begin], sums.stride},
                       .rows = block.size(),
                       .columns = columns.size(),
                       .depth = depth.size(),
                       .accumulate = gemm_.accumulate || part > 0});
      }
    }
    if (out.is_fp32()) return;
    const RowOps& convert = row_ops();
    for (Index row = 0; row < rows.size(); ++row) convert.narrow(sums[row], out + row * gemm_.columns, columns.size());
  }

  LeftOperand left_block(Range rows, Range depth, const Scratch& scratch) const {
    const Factor& left = gemm_.left;
    if (left.lines_are_contiguous) {
      const Rows block =
          as_fp32_rows(left.at(rows.begin, depth.begin), left.stride, rows.size(), depth.size(), scratch.left);
      return {.data = block.data, .row_stride = block.stride, .is_cold = left.data.is_fp32()};
    }
    pack_interleaved(left, rows, depth, ops_.pack_left, tile_rows, {scratch.left, left_panel_stride()}, scratch.strip);
    return {.data = scratch.left, .row_stride = 1, .depth_stride = tile_rows, .panel_stride = left_panel_stride()};
  }

  RightOperand right_block(Range columns, Range depth, const Scratch& scratch) const {
    const Rows panels{scratch.right, depth.size() * ops_.tile_columns};
    if (gemm_.right.lines_are_contiguous) {
      pack_transposed(columns, depth, panels, scratch.strip);
    } else {
      pack_interleaved(gemm_.right, columns, depth, ops_.pack_right, ops_.tile_columns, panels, scratch.strip);
    }
    return {panels.data, ops_.tile_columns, panels.stride};
  }

  static void pack_interleaved(const Factor& factor, Range lines, Range depth, decltype(MatrixOps::pack_left) pack,
                               Index panel_width, Rows panels, float* strip) {
    for (Index done = 0; done < depth.size(); done += strip_height) {
      const Index height = std::min(strip_height, depth.size() - done);
      const Rows from =
          as_fp32_rows(factor.at(lines.begin, depth.begin + done), factor.stride, height, lines.size(), strip);
      pack(from, height, lines.size(), {panels.data + done * panel_width, panels.stride});
    }
  }

  void pack_transposed(Range columns, Range depth, Rows panels, float* strip) const {
    const Factor& right = gemm_.right;
    const Index width = ops_.tile_columns;
    // The padding is multiplied too, and leftover bits there could be slow subnormal numbers.
    if (columns.size() % width != 0) std::fill_n(panels[columns.size() / width], panels.stride, 0.0F);
    const Index step = std::min(strip_height, width);
    for (Index done = 0; done < columns.size(); done += step) {
      const Index height = std::min(step, columns.size() - done);
      const Rows from =
          as_fp32_rows(right.at(columns.begin + done, depth.begin), right.stride, height, depth.size(), strip);
      ops_.transpose(from, height, depth.size(), {panels[done / width] + done % width, width});
    }
  }

  const MatrixOps& ops_ = matrix_ops();
  const Gemm& gemm_;
  Crew crew_;
  int threads_;
  Index depth_parts_ = 1;
  Index block_depth_ = 0;
  Index row_parts_ = 1;
  Index column_parts_ = 1;
};

/// For generation: reads each line of the right factor once, in place.
void multiply_by_dots(const Gemm& gemm, Crew crew) {
  const int threads = crew.threads;
  constexpr Index batch = 64;
  const RowOps& ops = row_ops();
  const Workspace lines(crew, gemm.rows + threads, gemm.depth);
  if (crew.rehearses) return;
  for (Index row = 0; row < gemm.rows; ++row) ops.widen(gemm.left.at(row, 0), lines.part(row), gemm.depth);
  run_tasks(threads, crew, [&](Index share, int worker) {
    const Range columns = even_part(gemm.columns, line_floats, share, threads);
    float* scratch = lines.part(gemm.rows + worker);
    for (Index first = columns.begin; first < columns.end; first += batch) {
      const Index count = std::min(batch, columns.end - first);
      float sums[most_rows_for_dots][batch] = {};
      if (gemm.accumulate) widen_rows(gemm.out + first, gemm.columns, gemm.rows, count, {sums[0], batch});
      for (Index column = 0; column < count; ++column) {
        const float* line = as_fp32_rows(gemm.right.at(first + column, 0), 0, 1, gemm.depth, scratch).data;
        for (Index row = 0; row < gemm.rows; ++row) sums[row][column] += ops.dot(lines.part(row), line, gemm.depth);
      }
      for (Index row = 0; row < gemm.rows; ++row) ops.narrow(sums[row], gemm.out + (row * gemm.columns + first), count);
    }
  });
}

}  // namespace

void multiply(const Gemm& gemm, Crew crew) {
  // Fewer rows than a tile's take as long as a tile's: the time goes on reading the right factor.
  const Index work = std::max(gemm.rows, tile_rows) * gemm.columns * gemm.depth;
  if (work < 2 * least_work_per_thread) crew.threads = 1;
  if (gemm.rows <= most_rows_for_dots && gemm.left.lines_are_contiguous && gemm.right.lines_are_contiguous) {
    multiply_by_dots(gemm, crew);
  } else {
    BlockedProduct(gemm, crew).run();
  }
}

}  // namespace keel::cpu
