#include "launch/supervisor/forwarding.h"

#include <algorithm>

#include "base/text.h"
#include "launch/environment.h"

namespace keel {
namespace {

/// Visible devices are each machine's own affair.
bool concerns_ranks(const std::string& name, const VisibleDevices& devices) {
  const auto prefixes = {"KEEL_", "HF_",  "NCCL_", "TORCH_",         "PYTORCH_",
                         "UCX_",  "OMP_", "MKL_",  "XDG_CACHE_HOME", "LD_LIBRARY_PATH"};
  const auto starts_name = [&](std::string_view prefix) { return name.starts_with(prefix); };
  return name != slots_variable && name != devices.visibility_variable &&
         (std::ranges::any_of(prefixes, starts_name) || std::ranges::any_of(devices.variable_prefixes, starts_name));
}

bool names_a_secret(const std::string& name) {
  if (name.ends_with("_PATH") || name.ends_with("_FILE") || name == "HF_HUB_DISABLE_IMPLICIT_TOKEN") return false;
  const auto marks = {"TOKEN", "KEY", "APIKEY", "SECRET", "PASSWORD", "PASSWD", "CREDENTIALS", "AUTH"};
  return std::ranges::any_of(split(name, '_'),
                             [&](const std::string& word) { return std::ranges::count(marks, word) > 0; });
}

/// Any other value stays as it is.
std::string without_login(std::string url) {
  const std::size_t scheme = url.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789+");
  if (scheme == std::string::npos || url.compare(scheme, 3, "://") != 0) return url;
  const std::size_t start = scheme + 3;
  const std::size_t end = url.rfind('@', url.find('/', start));
  return end == std::string::npos ? url : url.erase(start, end + 1 - start);
}

}  // namespace

Forwarding choose_forwarding(const std::map<std::string, std::string>& variables, const VisibleDevices& devices) {
  Forwarding forwarding;
  for (const auto& [name, value] : variables) {
    if (!concerns_ranks(name, devices)) continue;
    const bool has_login = without_login(value) != value;
    (names_a_secret(name) || has_login ? forwarding.secret : forwarding.whole).push_back(name);
    if (has_login && !names_a_secret(name)) forwarding.censored.push_back(name + "=" + without_login(value));
  }
  return forwarding;
}

}  // namespace keel
