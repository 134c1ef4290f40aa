#pragma once

#include <chrono>
#include <functional>
#include <string>
#include <thread>

#include "base/files.h"

namespace keel {

struct HubSettings {
  fs::path cache_folder;
  std::string endpoint = "https://huggingface.co";
  std::string token;
  bool withholds_token = false;  ///< HF_HUB_DISABLE_IMPLICIT_TOKEN
  bool offline = false;
  long lookup_patience_seconds = 10;
  long download_patience_seconds = 30;
  /// Waits between attempts.
  std::function<void(std::chrono::milliseconds)> pause = [](auto time) { std::this_thread::sleep_for(time); };
};

/// Reads the variables, and the token file, that huggingface_hub reads.
HubSettings hub_settings_from_environment(bool for_dataset = false);

}  // namespace keel
