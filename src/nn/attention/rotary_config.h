#pragma once

#include <optional>
#include <string>
#include <vector>

#include "nn/architecture/hf_config.h"

// The rotary object of a config.json.
namespace keel {

/// The one that transformers reads, if there is any.
std::optional<HfConfig> rotary_object(const HfConfig& config);
std::string rotary_kind(const HfConfig& scaling);
/// The fields that it may have with that kind of scaling.
std::vector<std::string> rotary_fields(const std::string& kind);
/// Refuses a kind that keel lacks, and a field that neither keel nor the family, with its `own_fields`, honours.
void check_rotary(const HfConfig& scaling, const std::vector<std::string>& own_fields);

/// YaRN's factor on attention, with that weight on the logarithm.
double yarn_amplitude(double factor, double weight = 1);

}  // namespace keel
