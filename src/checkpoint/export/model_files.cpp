#include "checkpoint/export/model_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"
#include "checkpoint/export/tokenizer_export.h"

namespace keel {
namespace {

constexpr const char* config_name = "config.json";
constexpr const char* generation_config_name = "generation_config.json";

std::string to_text(const Json& json) { return json.dump(2) + "\n"; }

void add_end_token(Json& config, TokenId token) {
  Json& ends = config["eos_token_id"];
  if (ends.is_null()) ends = token;
  if (ends == token) return;
  if (!ends.is_array()) ends = Json::array({ends});
  if (std::find(ends.begin(), ends.end(), token) == ends.end()) ends.push_back(token);
}

}  // namespace

ModelFiles collect_model_files(const ModelOrigin& origin) {
  std::map<std::string, Json> configs{{config_name, parse_json_object(origin.config, config_name)}};
  if (const fs::path file = origin.folder / generation_config_name; !origin.folder.empty() && fs::exists(file))
    configs[generation_config_name] = read_json_object(file);
  if (!origin.stop_tokens.empty() && !configs.contains(generation_config_name)) {
    Json& generation = configs[generation_config_name] = Json::object();
    // A composite model keeps them with its language model.
    for (const Json& config : {configs[config_name].value("text_config", Json()), configs[config_name]}) {
      for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
        if (config.contains(key)) generation[key] = config[key];
      }
    }
  }
  ModelFiles files = origin.tokenizer_path.empty() ? ModelFiles() : export_tokenizer(origin);
  for (auto& [name, config] : configs) {
    if (origin.end_token) add_end_token(config, *origin.end_token);
    for (const TokenId token : origin.stop_tokens) add_end_token(config, token);
    // They name code that was not trained, and weights that the export replaces.
    for (const char* key : {"auto_map", "custom_pipelines", "transformers_weights"}) config.erase(key);
    files[name] = to_text(config);
  }
  return files;
}

void write_model_files(const ModelFiles& files, const fs::path& folder) {
  make_folder(folder);
  for (const auto& [name, contents] : files) {
    make_folder((folder / name).parent_path());
    write_file_atomically(folder / name, contents);
  }
}

std::string config_with_dtype(std::string_view text, const std::string& dtype) {
  Json config = parse_json_object(text, config_name);
  // transformers 5 reads the first key; earlier releases read the second.
  if (config.contains("dtype") || !config.contains("torch_dtype")) config["dtype"] = dtype;
  config["torch_dtype"] = dtype;
  config.erase("quantization_config");
  if (config.value("text_config", Json()).is_object()) config["text_config"].erase("quantization_config");
  return to_text(config);
}

}  // namespace keel
