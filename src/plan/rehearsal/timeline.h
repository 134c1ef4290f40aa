#pragma once

#include <array>

#include "engine/program.h"
#include "plan/job.h"
#include "plan/rehearsal/costs.h"

namespace keel {

/// An estimate of one update, or of one of its programs.
struct Timing {
  double seconds = 0;
  double bubble = 0;                            ///< The share of it that the mean rank waits for the pipeline.
  std::array<double, axis_count> bytes_sent{};  ///< By the rank that sends most on that axis.

  /// Adds a program that runs afterwards.
  Timing& operator+=(const Timing& next);
};

/// What one pipeline rank's actions cost.
struct RankCosts {
  const CostBook* book = nullptr;
  double endings = 1;  ///< How many times the book's model its state is.
};

/// Plays every pipeline rank's step program against a clock.
Timing estimate_program(const Job& job, const Outline& outline, const Kinds& kinds, bool training,
                        const std::vector<RankCosts>& ranks);

/// The job's micro-batches or, if there are many, fewer that bring the pipeline to its steady state and end alike.
int micro_batches_to_settle(const Job& job);

}  // namespace keel
