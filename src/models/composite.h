#pragma once

#include "base/registry.h"
#include "nn/architecture/architecture.h"

// Models whose config.json nests a language model's beside those of towers.
namespace keel {

/// Reads a language model whose tensors' names, but for the output layer's, start with `prefix`.
using PrefixedReader = Architecture(const HfConfig& config, const std::string& prefix);

/// The model under LLaVA's names: all start with "language_model.".
Architecture as_language_model(Architecture model);
/// For a model that keeps its names in files. transformers loads all but the output layer under
/// "model.language_model.".
Architecture with_nested_names(Architecture model);

/// `text_config`, whose output layer is tied as the outer config says.
HfConfig nested_text_config(const HfConfig& config, const std::string& default_type, bool is_tied_by_default);

/// The families of which keel trains the language model, and carries the towers to the export.
void add_text_only_composites(Registry& registry);

}  // namespace keel
