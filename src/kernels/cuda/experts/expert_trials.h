#pragma once

#include "kernels/cuda/trial_tensors.h"

// The trials of ExpertKernels.
namespace keel::cuda {

void try_routing(const Kernels& kernels, TrialTensors& make);
void try_permutation(const Kernels& kernels, TrialTensors& make);
void try_weighted_activation(const Kernels& kernels, TrialTensors& make);
void try_grouped_products(const Kernels& kernels, TrialTensors& make);

}  // namespace keel::cuda
