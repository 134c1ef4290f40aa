#pragma once

#include "checkpoint/export/model_files.h"
#include "nn/architecture/architecture.h"

namespace keel {

/// Adds the files from which transformers makes the model's processor. `folders` has the source of each kind's
/// settings.
void add_processor_files(ModelFiles& files, const HfConfig& config, const Architecture& architecture,
                         const std::map<MediumKind, fs::path>& folders, const Tokenizer* tokenizer);

}  // namespace keel
