#pragma once

#include "kernels/kernels.h"

namespace keel::portable {

void attend(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum);

void attend_backward(const Attention& attention, const QueryKeyValue& inputs, const Tensor& out, const Tensor& log_sum,
                     const Tensor& out_gradient, const QueryKeyValue& gradients);

/// What Attention::angles asks for, which the function above leaves out.
void turn_back(const Kernels& kernels, const Attention& attention, const QueryKeyValue& gradients);

}  // namespace keel::portable
