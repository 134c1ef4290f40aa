#pragma once

#include <algorithm>

#include "kernels/cpu/gemm/stage.h"
#include "kernels/cpu/tasks.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {

/// Spreads `elements` numbers, cut into rows of `width`, over threads. The last row may be short.
class RowLoop {
 public:
  /// For work that has no rows of its own: the width at which a Stage stays in the level 1 cache.
  static constexpr Index free_width = 1024;

  /// With a `period` that divides the elements, the cutting starts again after each run of so many.
  RowLoop(Index elements, Index width, bool is_fp32, Crew crew, Index period = 0)
      : period_(period > 0 ? period : elements),
        width_(width),
        rows_in_period_(elements == 0 ? 0 : divide_up(period_, width)),
        rows_(elements == 0 ? 0 : elements / period_ * rows_in_period_),
        crew_(crew),
        shares_(std::min(
            {crew.threads == 1 ? 1 : shares_per_thread * crew.threads, rows_, divide_up(elements, least_share)})),
        scratch_(crew, shares_ > 1 ? crew.threads : shares_, is_fp32 ? 0 : Stage::slots * width) {}

  /// Each share is a fixed run of rows, so a sum for each, added in order, is reproducible.
  Index shares() const { return shares_; }
  Crew crew() const { return crew_; }

  /// Calls `work(stage, row, share)` for each row, and flushes the stage.
  template <typename Work>
  void run(const Work& work) const {
    const RowOps& ops = row_ops();
    run_tasks(shares_, crew_, [&](Index share, int worker) {
      const Range rows = share_of({0, rows_}, share, shares_);
      for (Index row = rows.begin; row < rows.end; ++row) {
        Stage stage(ops, span_of(row), scratch_.part(worker));
        work(stage, row, share);
        stage.flush();
      }
    });
  }

 private:
  static constexpr Index least_share = 16384;
  /// Cores differ in speed from moment to moment, so a fast one takes more.
  static constexpr Index shares_per_thread = 8;

  Range span_of(Index row) const {
    const Index start = row / rows_in_period_ * period_;
    const Index first = row % rows_in_period_ * width_;
    return {start + first, start + std::min(period_, first + width_)};
  }

  Index period_;
  Index width_;
  Index rows_in_period_;
  Index rows_;
  Crew crew_;
  Index shares_;
  Workspace scratch_;
};

/// A row of sums for each share of a RowLoop.
class ColumnSums {
 public:
  ColumnSums(const RowLoop& loop, Index width)
      : shares_(loop.crew().rehearses ? 0 : loop.shares()), width_(width), sums_(loop.crew(), loop.shares(), width) {
    for (Index share = 0; share < shares_; ++share) std::fill_n(of(share), width, 0.0F);
  }

  float* of(Index share) const { return sums_.part(share); }

  /// `total` may be null.
  void add_to(float* total) const {
    if (total == nullptr) return;
    for (Index share = 0; share < shares_; ++share) row_ops().add(total, of(share), total, width_);
  }

 private:
  Index shares_;
  Index width_;
  Workspace sums_;
};

}  // namespace keel::cpu
