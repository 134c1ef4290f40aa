#include "checkpoint/model_files.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/json.h"

namespace keel {
namespace {

constexpr const char* config_name = "config.json";
constexpr const char* generation_config_name = "generation_config.json";
constexpr const char* tokenizer_config_name = "tokenizer_config.json";

std::string to_text(const Json& json) { return json.dump(2) + "\n"; }

void add_end_token(Json& config, TokenId token) {
  Json& ends = config["eos_token_id"];
  if (ends.is_null()) ends = token;
  if (ends == token) return;
  if (!ends.is_array()) ends = Json::array({ends});
  if (std::find(ends.begin(), ends.end(), token) == ends.end()) ends.push_back(token);
}

/// Servers and `pipeline` stop at the tokenizer's end token, whatever the model's configs say.
void make_end_token(ModelFiles& files, const std::string& token) {
  files.try_emplace(tokenizer_config_name, "{}");
  for (const char* name : {tokenizer_config_name, "special_tokens_map.json"}) {
    if (!files.contains(name)) continue;
    Json config = parse_json_object(files[name], name);
    config["eos_token"] = token;
    files[name] = to_text(config);
  }
}

}  // namespace

ModelFiles collect_model_files(const ModelOrigin& origin) {
  const fs::path& tokenizer_path = origin.tokenizer_path;
  std::map<std::string, Json> configs{{config_name, parse_json_object(origin.config, config_name)}};
  if (const fs::path file = origin.folder / generation_config_name; !origin.folder.empty() && fs::exists(file))
    configs[generation_config_name] = read_json_object(file);
  if (origin.stop_token && !configs.contains(generation_config_name)) {
    Json& generation = configs[generation_config_name] = Json::object();
    for (const char* key : {"bos_token_id", "eos_token_id", "pad_token_id"}) {
      if (configs[config_name].contains(key)) generation[key] = configs[config_name][key];
    }
  }
  ModelFiles files;
  for (auto& [name, config] : configs) {
    for (const std::optional<TokenId> token : {origin.end_token, origin.stop_token}) {
      if (token) add_end_token(config, *token);
    }
    // It names Python files that are not carried over.
    config.erase("auto_map");
    files[name] = to_text(config);
  }
  if (tokenizer_path.empty()) return files;
  for (const fs::path& file : tokenizer_files(tokenizer_path)) {
    // A tokenizer that was given as one file may have any name.
    const std::string usual_name = file.extension() == ".json" ? "tokenizer.json" : "tokenizer.model";
    files[file == tokenizer_path ? usual_name : file.filename().string()] = read_file(file);
  }
  if (origin.stop_token && origin.stop_token != origin.end_token)
    make_end_token(files, load_tokenizer(tokenizer_path)->decode({&*origin.stop_token, 1}, false));
  return files;
}

void write_model_files(const ModelFiles& files, const fs::path& folder) {
  make_folder(folder);
  for (const auto& [name, contents] : files) write_file_atomically(folder / name, contents);
}

std::string config_with_dtype(std::string_view text, const std::string& dtype) {
  Json config = parse_json_object(text, config_name);
  // transformers 5 reads the first key; earlier releases read the second.
  if (config.contains("dtype") || !config.contains("torch_dtype")) config["dtype"] = dtype;
  config["torch_dtype"] = dtype;
  return to_text(config);
}

}  // namespace keel
