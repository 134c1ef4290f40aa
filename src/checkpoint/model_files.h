#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/files.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// All of a Hugging Face folder but its weights: contents by file name.
using ModelFiles = std::map<std::string, std::string>;

/// Reads a model's configs and the tokenizer at `tokenizer_path`. `end_token` is the one that training puts after
/// each text; the configs gain it, so that generation stops there.
ModelFiles collect_model_files(const fs::path& folder, const fs::path& tokenizer_path,
                               std::optional<TokenId> end_token);

ModelFiles read_model_files(const fs::path& folder);
/// Creates the folder, and returns once the files are on the disk.
void write_model_files(const ModelFiles& files, const fs::path& folder);

/// Makes config.json name the dtype of the weights, such as "bfloat16".
void set_model_dtype(ModelFiles& files, const std::string& dtype);

}  // namespace keel
