#include "run/plugins/installed_devices.h"

#include "base/error.h"
#include "base/module.h"
#include "device/accelerator.h"

namespace keel {
namespace {

std::map<std::string, fs::path> list_installed_devices() {
  constexpr std::string_view prefix = "libkeel_device_";
  std::map<std::string, fs::path> files;
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(installed_path("../lib/keel"), ignored)) {
    const fs::path& file = entry.path();
    const std::string stem = file.stem();
    if (stem.starts_with(prefix) && file.extension() == ".so") files[stem.substr(prefix.size())] = file;
  }
  return files;
}

}  // namespace

void load_installed_devices(RunFile& run, const Registry& registry, const std::function<void(const fs::path&)>& load) {
  for (const auto& [name, file] : list_installed_devices()) {
    if (registry.find<DeviceKind>(name) != nullptr) continue;
    if (name == run.config.device) load(file);
    // Loading one may take LibTorch's only place for a foreign device, and its pinned memory from a GPU.
    if (run.config.device != "auto" || find_automatic_device(registry)) continue;
    try {
      load(file);
    } catch (const Error& error) {
      run.remarks.push_back(fmt::format("device: auto passes over `{}`, as {}", name, error.what()));
    }
  }
}

}  // namespace keel
