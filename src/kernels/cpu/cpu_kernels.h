#pragma once

#include "kernels/kernels.h"

namespace keel {

/// Vector code for the instruction set found at run time, on at::get_num_threads() threads.
std::unique_ptr<Kernels> make_cpu_kernels();
/// The same code on Meta tensors: it takes the workspaces that it would on that many threads, and computes nothing.
std::unique_ptr<Kernels> make_cpu_kernels_for_rehearsal(int threads);
/// The floats in one of this processor's vectors.
int cpu_vector_floats();
/// Whether the kernels multiply on AMX.
bool cpu_has_matrix_unit();

}  // namespace keel
