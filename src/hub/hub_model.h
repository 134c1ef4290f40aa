#pragma once

#include <string>

#include "hub/http.h"
#include "hub/hub.h"
#include "hub/hub_settings.h"

namespace keel {

/// The part of `locate_model` that serves a name which is no local path. A null `http` leaves only the cache.
fs::path locate_hub_model(const std::string& name, const std::string& revision, const ModelParts& parts,
                          const HubSettings& settings, Http* http, Reporter& reporter);

}  // namespace keel
