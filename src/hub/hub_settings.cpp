#include "hub/hub_settings.h"

#include <strings.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

std::optional<std::string> either_variable(const char* name, const char* older_name) {
  const auto value = environment_variable(name);
  return value ? value : environment_variable(older_name);
}

bool says_yes(const std::optional<std::string>& value) {
  const auto is = [&](const char* word) { return value && ::strcasecmp(value->c_str(), word) == 0; };
  return is("1") || is("on") || is("yes") || is("true");
}

fs::path path_or(const std::optional<std::string>& value, const fs::path& fallback) {
  if (!value) return fallback;
  const auto home = environment_variable("HOME");
  return home && value->starts_with("~/") ? *home + value->substr(1) : *value;
}

long seconds_or(const char* name, long fallback) {
  constexpr long day = 86400;
  const long seconds = std::strtol(environment_variable(name).value_or("").c_str(), nullptr, 10);
  return seconds > 0 ? std::min(seconds, day) : fallback;
}

std::string find_token(const fs::path& home) {
  const fs::path file = path_or(environment_variable("HF_TOKEN_PATH"), home / "token");
  const auto variable = either_variable("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  std::error_code unknown;
  std::string token = variable.value_or("");
  // A shared HF_HOME may hold another user's token, which is not ours to read.
  if (!variable && fs::is_regular_file(file, unknown) && ::access(file.c_str(), R_OK) == 0)
    token = read_text_file(file);
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  if (std::ranges::any_of(token, [](unsigned char c) { return c <= ' ' || c > '~'; })) {
    throw bad_input("the Hugging Face token in {} holds a character that no token has. Paste it again.",
                    variable ? "HF_TOKEN" : file.string());
  }
  return token;
}

}  // namespace

HubSettings hub_settings_from_environment(bool for_dataset) {
  HubSettings settings;
  const fs::path home = path_or(environment_variable("HF_HOME"), user_cache_folder() / "huggingface");
  settings.cache_folder = path_or(either_variable("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"), home / "hub");
  settings.offline = says_yes(either_variable("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
  settings.offline |= for_dataset && says_yes(environment_variable("HF_DATASETS_OFFLINE"));
  if (settings.offline) return settings;

  settings.endpoint = environment_variable("HF_ENDPOINT").value_or(settings.endpoint);
  settings.endpoint.erase(settings.endpoint.find_last_not_of('/') + 1);
  if (!settings.endpoint.starts_with("https://") && !settings.endpoint.starts_with("http://")) {
    throw bad_input("HF_ENDPOINT does not start with https:// or http://. Give the hub's whole address.");
  }
  settings.withholds_token = says_yes(environment_variable("HF_HUB_DISABLE_IMPLICIT_TOKEN"));
  if (!settings.withholds_token) settings.token = find_token(home);
  settings.lookup_patience_seconds = seconds_or("HF_HUB_ETAG_TIMEOUT", settings.lookup_patience_seconds);
  settings.download_patience_seconds = seconds_or("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_patience_seconds);
  return settings;
}

}  // namespace keel
