#pragma once

#include <memory>

#include "nn/parameter.h"

namespace keel {

struct Model;
struct RunFile;

/// The run's, or null. Its functions name it in whatever they throw.
std::shared_ptr<const WeightFormat> find_weight_format(const RunFile& run);

/// Refuses a format that no weight of the model takes.
void check_weight_format(const Model& model, const RunFile& run);

}  // namespace keel
