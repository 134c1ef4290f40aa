#include "kernels/cpu/gemm/gemm.h"

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/cpu/amx/tile_product.h"
#include "kernels/cpu/gemm/patch_work.h"
#include "kernels/cpu/gemm/stage.h"
#include "kernels/cpu/gemm/vector_product.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {
namespace {

/// Below this many multiply-adds for each, more threads cost more than they save.
constexpr Index least_work_per_thread = Index{1} << 17;
/// Up to this many rows, packing the right factor costs more than the product.
constexpr Index most_rows_for_dots = 3;

/// Fewer rows than a tile's take as long as a tile's: the time goes on reading the right factor.
Index work_of(const Gemm& gemm) { return std::max(gemm.rows, tile_rows) * gemm.columns * gemm.depth; }

Crew crew_for(Index work, Crew crew) { return {work < 2 * least_work_per_thread ? 1 : crew.threads, crew.rehearses}; }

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
      if (gemm.accumulate) widen_rows(gemm.out + first, gemm.out_stride(), gemm.rows, count, {sums[0], batch});
      for (Index column = 0; column < count; ++column) {
        const float* line = as_fp32_rows(gemm.right.at(first + column, 0), 0, 1, gemm.depth, scratch).data;
        for (Index row = 0; row < gemm.rows; ++row) sums[row][column] += ops.dot(lines.part(row), line, gemm.depth);
      }
      for (Index row = 0; row < gemm.rows; ++row)
        ops.narrow(sums[row], gemm.out + (row * gemm.out_stride() + first), count);
    }
  });
}

/// As for the gradient of LoRA's second matrix. Vectors run along the rows of the result, which here are too short.
bool is_better_transposed(const Gemm& gemm) {
  return !gemm.left.lines_are_contiguous && gemm.out.is_fp32() && gemm.columns <= VectorProduct::few_rows &&
         gemm.rows > VectorProduct::few_rows && gemm.rows % line_floats == 0;
}

void multiply_transposed(const Gemm& gemm, Crew crew) {
  const Workspace memory(crew, 1, gemm.rows * gemm.columns);
  const Rows out{gemm.out.floats(), gemm.out_stride()};
  const Rows turned{crew.rehearses ? nullptr : memory.part(0), gemm.rows};
  const Gemm swapped{gemm.right, gemm.left,  {turned.data},   gemm.columns,
                     gemm.rows,  gemm.depth, gemm.accumulate, gemm.units};
  if (!crew.rehearses && gemm.accumulate) matrix_ops().transpose(out, gemm.rows, gemm.columns, turned);
  multiply({&swapped, 1}, crew);
  if (!crew.rehearses) matrix_ops().transpose(turned, gemm.columns, gemm.rows, out);
}

std::unique_ptr<BlockedProduct> in_blocks(const Gemm& gemm) {
  if (amx::TileProduct::suits(gemm)) return std::make_unique<amx::TileProduct>(gemm);
  return std::make_unique<VectorProduct>(gemm);
}

}  // namespace

Units Units::find() { return {amx::ops(), pairs_are_faster()}; }

void multiply(std::span<const Gemm> products, Crew crew) {
  std::vector<std::unique_ptr<BlockedProduct>> blocked;
  Index work = 0;
  Index most_work = 0;
  for (const Gemm& gemm : products) {
    if (gemm.rows <= most_rows_for_dots && gemm.left.lines_are_contiguous && gemm.right.lines_are_contiguous) {
      multiply_by_dots(gemm, crew_for(work_of(gemm), crew));
    } else if (is_better_transposed(gemm)) {
      multiply_transposed(gemm, crew);
    } else {
      blocked.push_back(in_blocks(gemm));
      work += work_of(gemm);
      most_work = std::max(most_work, work_of(gemm));
    }
  }
  if (blocked.empty()) return;
  // A group then needs no more workspace than its largest product alone, which is what a rehearsal counts.
  crew = crew_for(most_work, crew);
  std::vector<Patch> patches;
  Index scratch = 0;
  for (const auto& product : blocked) {
    product->list_patches(divide_up(crew.threads * work_of(product->gemm()), work), patches);
    // With fewer rows it could go to the vector unit.
    scratch = std::max({scratch, product->most_scratch(), VectorProduct(product->gemm()).most_scratch()});
  }
  compute_patches(patches, Workspace(crew, crew.threads, scratch), crew);
}

}  // namespace keel::cpu
