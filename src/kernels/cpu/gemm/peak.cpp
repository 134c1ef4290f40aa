#include "kernels/cpu/gemm/peak.h"

#include <algorithm>
#include <chrono>

#include "kernels/cpu/gemm/matrix_ops.h"

namespace keel::cpu {

double measure_peak(int threads, Storage factors, int trials, Index steps) {
  const bool in_pairs = factors == Storage::bf16 && pairs_are_faster();
  const MatrixOps& ops = in_pairs ? pair_ops() : matrix_ops();
  double best = 0;
  for (int trial = 0; trial < trials; ++trial) {
    const auto start = std::chrono::steady_clock::now();
    double floats = 0;
#pragma omp parallel num_threads(threads) reduction(+ : floats)
    floats += ops.spin(steps);
    best = std::max(best, floats / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best * (in_pairs ? 4 : 2);
}

}  // namespace keel::cpu
