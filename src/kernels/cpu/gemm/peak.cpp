#include "kernels/cpu/gemm/peak.h"

#include <algorithm>
#include <chrono>

#include "kernels/cpu/amx/amx.h"
#include "kernels/cpu/gemm/matrix_ops.h"

namespace keel::cpu {
namespace {

/// Returns how many multiply-adds of such factors it has done.
double spin(const Units& units, Storage factors, Index steps) {
  if (units.tiles == nullptr) return units.pairs ? 2 * pair_ops().spin(steps) : matrix_ops().spin(steps);
  const amx::TileScope scope(units.tiles);
  return units.tiles->spin(steps / 6) / amx::products_of(amx::pieces_of(factors));
}

}  // namespace

double measure_peak(int threads, Storage factors, int trials, Index steps) {
  const Units units = Units::find().for_factors(factors, factors);
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    double done = 0;
#pragma omp parallel num_threads(threads) reduction(+ : done)
    done += spin(units, factors, steps);
    best = std::max(best, done / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return 2 * best;
}

}  // namespace keel::cpu
