#pragma once

#include "nn/parameter.h"

namespace keel {

/// What `train.fp8` turns on. Both factors of the forward product and of the input's gradient are e4m3, with a scale
/// for each run along the summed axis. The weight's gradient sums over a micro-batch's tokens, and so is not quantised.
///
/// The scales are powers of two, which move an exponent and leave its significand alone. So a scale that is taken over
/// a tensor rank's share of a row, or over several joined projections, gives the values that any other would, apart
/// from subnormals. Those differ by under 2^-17 of the row's largest, and no ranks need to agree on a scale.
WeightFormat fp8_format();

}  // namespace keel
