#pragma once

#include <chrono>
#include <string>

#include "base/files.h"

namespace keel {

struct HubSettings {
  fs::path cache_folder;
  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool offline = false;
  long lookup_patience_seconds = 10;
  long download_patience_seconds = 30;
  /// It doubles with each further retry.
  std::chrono::milliseconds first_retry_delay{250};
};

/// Reads the variables, and the token file, that huggingface_hub reads.
HubSettings hub_settings_from_environment();

}  // namespace keel
