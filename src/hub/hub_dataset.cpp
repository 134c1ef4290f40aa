#include "hub/hub_dataset.h"

#include "hub/hub_repository.h"

namespace keel {

void use_hub_dataset(const std::string& name, const std::string& revision, const HubSettings& settings, Http* http,
                     Reporter& reporter, const std::function<void(const FileTree&)>& choose) {
  HubRepository repository({.name = name, .is_dataset = true}, revision, settings, http, reporter);
  repository.connect({}, !repository.has_cached_list());
  const std::vector<std::string> paths = repository.list();
  choose({paths, [&](const std::string& path) { return repository.require(path); }});
  repository.finish();
}

void use_hub_dataset(const std::string& name, const std::string& revision, Reporter& reporter,
                     const std::function<void(const FileTree&)>& choose) {
  use_hub_dataset(name, revision, hub_settings_from_environment(true), make_http().get(), reporter, choose);
}

}  // namespace keel
