#pragma once

#include "kernels/cuda/trial_tensors.h"

namespace keel::cuda {

void try_flash_attention(const Kernels& kernels, TrialTensors& make);
void try_cudnn_attention(const Kernels& kernels, TrialTensors& make);
void try_dropout_attention(const Kernels& kernels, TrialTensors& make);

}  // namespace keel::cuda
