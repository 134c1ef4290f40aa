#pragma once

#include "checkpoint/export/model_files.h"
#include "nn/architecture/architecture.h"

namespace keel {

/// The id that stands for a medium in a model that is given a tower: its placeholder's, or else that of a special token
/// that text has no use for. The vocabulary keeps its size.
TokenId choose_placeholder_id(const Tokenizer& tokenizer, MediumKind kind);

/// Adds the files from which transformers makes the model's processor. `folders` has the source of each kind's
/// settings.
void add_processor_files(ModelFiles& files, const HfConfig& config, const Architecture& architecture,
                         const std::map<MediumKind, fs::path>& folders, const Tokenizer* tokenizer);

}  // namespace keel
