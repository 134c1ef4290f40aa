#pragma once

#include "kernels/cuda/gpu.h"
#include "kernels/cuda/parts.h"
#include "kernels/expert_kernels.h"

namespace keel::cuda {

/// The parts that were `dropped` keep their portable version.
std::unique_ptr<ExpertKernels> make_expert_back_end(const Gpu& gpu, Parts dropped);

}  // namespace keel::cuda
