#pragma once

#include <optional>
#include <string>

namespace keel {

/// One spelling for all that releases of transformers have given a tensor.
std::string plain_name(std::string name);

/// The parts of a plain name such as "model.layers.3.mlp.experts.7.up_proj.weight".
struct ExpertName {
  std::string feed_forward;  ///< "model.layers.3.mlp."
  std::string projection;    ///< "up_proj.weight"
};

std::optional<ExpertName> split_expert_name(const std::string& plain);

}  // namespace keel
