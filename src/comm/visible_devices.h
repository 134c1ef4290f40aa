#pragma once

#include <string>
#include <vector>

namespace keel {

/// What a launcher needs to know of a machine's accelerators.
struct VisibleDevices {
  int count = 0;  ///< 0 for a run on CPUs.
  std::string noun = "GPU";
  std::string visibility_variable = "CUDA_VISIBLE_DEVICES";
  std::vector<std::string> variable_prefixes;  ///< Of variables that ranks on other machines need too.
};

}  // namespace keel
