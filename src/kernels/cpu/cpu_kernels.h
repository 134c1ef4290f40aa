#pragma once

#include "kernels/kernels.h"

namespace keel {

/// Vector code for the instruction set found at run time, on at::get_num_threads() threads.
std::unique_ptr<Kernels> make_cpu_kernels();
/// The same code on Meta tensors: it takes the workspaces that it would on that many threads, and computes nothing.
std::unique_ptr<Kernels> make_cpu_kernels_for_rehearsal(int threads);
/// The floats in one of this processor's vectors.
int cpu_vector_floats();
/// About how many times as fast products are in bf16 as on its fp32 vectors.
double cpu_bf16_speedup();

}  // namespace keel
