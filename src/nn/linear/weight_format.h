#pragma once

#include <memory>

#include "nn/parameter.h"

namespace keel {

struct Architecture;
struct Model;
struct RunFile;

/// The run's, or null. Its functions name it in whatever they throw.
std::shared_ptr<const WeightFormat> find_weight_format(const RunFile& run);

/// Whether its format has a Conversion.
bool converts_weights(const Architecture& architecture);

/// The setting that chooses the run's format, and where it was given.
std::string cite_weight_format(const RunFile& run);

/// Refuses a format that no weight of the model takes.
void check_weight_format(const Model& model, const RunFile& run);

}  // namespace keel
