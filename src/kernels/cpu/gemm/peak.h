#pragma once

#include "kernels/cpu/array.h"

namespace keel::cpu {

/// The operations a second of independent multiply-adds on that many threads, with the arithmetic that products of such
/// factors use. It is the best of `trials`, in each of which a thread takes a few nanoseconds a step.
double measure_peak(int threads, Storage factors, int trials, Index steps);

}  // namespace keel::cpu
