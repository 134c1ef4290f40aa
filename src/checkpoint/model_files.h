#pragma once

#include <map>
#include <optional>
#include <string>

#include "base/files.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// All of a Hugging Face folder but its weights: contents by file name.
using ModelFiles = std::map<std::string, std::string>;

struct ModelOrigin {
  std::string config;       ///< The text of config.json, with the run's changes.
  fs::path folder;          ///< Empty if the model has none.
  fs::path tokenizer_path;  ///< Likewise.
  /// The tokens that training puts after each text and each answer. The configs gain them, so that generation stops,
  /// and the second becomes the tokenizer's end token.
  std::optional<TokenId> end_token;
  std::optional<TokenId> stop_token;
};

ModelFiles collect_model_files(const ModelOrigin& origin);

/// Creates the folder, and returns once the files are on the disk.
void write_model_files(const ModelFiles& files, const fs::path& folder);

/// The text of a config.json, changed to name the dtype of the weights, such as "bfloat16".
std::string config_with_dtype(std::string_view text, const std::string& dtype);

}  // namespace keel
