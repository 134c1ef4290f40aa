#pragma once

#include <set>

#include "base/json.h"
#include "nn/architecture/hf_config.h"

// An HfConfig as JSON, for code that writes configs.
namespace keel {

struct HfConfig::Source {
  std::shared_ptr<const Json> json;
  std::string file;
  std::string prefix;
  std::shared_ptr<std::set<std::string>> unread_changes = std::make_shared<std::set<std::string>>();

  /// Null if it is absent and not `required`.
  const Json* find(const std::string& field, bool required = false) const;
};

inline const Json& json_of(const HfConfig& config) { return *config.source().json; }

/// Another config that comes of that one, and has its name in messages.
HfConfig rewritten(const HfConfig& config, Json json);

/// One in which the run file has set those `fields`. It has that name in messages.
HfConfig changed_config(Json json, std::string name, std::set<std::string> fields);

}  // namespace keel
