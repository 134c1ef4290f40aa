#pragma once

#include <string>
#include <string_view>

#include "base/files.h"
#include "base/reporter.h"

namespace keel {

/// Which of a model's files are needed besides config.json and generation_config.json.
struct ModelParts {
  bool tokenizer = false;
  bool weights = false;
  bool processors = false;  ///< The settings for images and videos.
};

/// Whether the name follows the hub's rules for "name" or "owner/name", and is not a file's.
bool is_hub_id(std::string_view name);

/// The local folder for `name`: `name` itself if it exists, or else the snapshot of that hub id in the
/// standard Hugging Face cache, after downloading what is missing.
fs::path locate_model(const std::string& name, const std::string& revision, ModelParts parts, Reporter& reporter);

}  // namespace keel
