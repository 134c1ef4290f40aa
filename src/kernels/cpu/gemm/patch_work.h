#pragma once

#include <span>

#include "kernels/cpu/gemm/blocked_product.h"
#include "kernels/cpu/workspace.h"

namespace keel::cpu {

/// Deals the patches to the threads in even runs. Cores differ in speed from moment to moment, so a thread that runs
/// out takes patches from another's run, and at last half of the rows of a patch in progress. Each element is summed in
/// the same order whoever does it. `workspace` has a part for each thread.
void compute_patches(std::span<const Patch> patches, const Workspace& workspace, Crew crew);

}  // namespace keel::cpu
