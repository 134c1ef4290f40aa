#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/reporter.h"

namespace keel {

class Http;
struct HubSettings;

/// The files of a data set, wherever they are.
struct FileTree {
  std::vector<std::string> paths;  ///< From its root, with "/".
  /// Where one of them is on this machine. It is downloaded if need be.
  std::function<fs::path(const std::string&)> locate;
};

/// Lets `choose` take what it needs of a data set on the hub, through the standard Hugging Face cache.
void use_hub_dataset(const std::string& name, const std::string& revision, Reporter& reporter,
                     const std::function<void(const FileTree&)>& choose);

/// The same, with other settings than the environment's. A null `http` leaves only the cache.
void use_hub_dataset(const std::string& name, const std::string& revision, const HubSettings& settings, Http* http,
                     Reporter& reporter, const std::function<void(const FileTree&)>& choose);

}  // namespace keel
