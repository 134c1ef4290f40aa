#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string_view>

#include "base/files.h"

// Include <nlohmann/json.hpp> in source files only: it costs seconds to compile.
namespace keel {

using Json = nlohmann::json;

/// Parses a JSON object. `origin` names the text in the error, which gives the line and column.
Json parse_json_object(std::string_view text, std::string_view origin);

Json read_json_object(const fs::path& path);

/// Writes indented JSON, atomically.
void write_json(const fs::path& path, const Json& value);

}  // namespace keel
