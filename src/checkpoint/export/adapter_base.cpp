#include "checkpoint/export/adapter_base.h"

#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/weights/weight_files.h"
#include "data/place.h"
#include "models/edits/config_changes.h"

namespace keel {

bool link_adapter_base(const Checkpoint& checkpoint, const Adapters& adapters, const fs::path& folder) {
  const AdapterBase& base = adapters.base();
  std::map<std::string, fs::path> targets;
  if (base.weights.empty() || !complaint_of([&] { targets = files_of_weights(base.weights); }).empty()) return false;
  const fs::path saved = checkpoint.folder() / model_files_name;
  ModelFiles configs{{"config.json", config_of_base(read_file(saved / "config.json"), base.is_tied)}};
  if (const char* name = "generation_config.json"; fs::exists(saved / name)) configs[name] = read_file(saved / name);
  write_model_files(configs, folder);
  for (const auto& [name, target] : targets) {
    std::error_code refusal;
    fs::create_symlink(target, folder / name, refusal);
    if (!refusal) continue;
    fs::remove_all(folder);
    return false;
  }
  return true;
}

std::string config_of_base(std::string_view text, bool is_tied) {
  Json config = parse_json_object(text, "config.json");
  set_tied(config, is_tied);
  return config.dump(2) + "\n";
}

std::string peft_config_on(std::string_view text, const fs::path& base) {
  Json config = parse_json_object(text, peft_config_name);
  config["base_model_name_or_path"] = fs::absolute(base).lexically_normal().string();
  config["revision"] = nullptr;
  return config.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace keel
