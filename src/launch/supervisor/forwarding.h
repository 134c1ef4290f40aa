#pragma once

#include <map>
#include <string>
#include <vector>

#include "comm/visible_devices.h"

namespace keel {

/// The variables for ranks on other machines. mpirun sends them over a plain connection, so none holds a secret.
struct Forwarding {
  std::vector<std::string> whole;
  std::vector<std::string> censored;  ///< "NAME=URL", without the user and password that the URL has here.
  std::vector<std::string> secret;    ///< The names of those that stay here, whole or in part.
};

Forwarding choose_forwarding(const std::map<std::string, std::string>& variables, const VisibleDevices& devices);

}  // namespace keel
