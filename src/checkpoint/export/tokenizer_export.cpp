#include "checkpoint/export/tokenizer_export.h"

#include <nlohmann/json.hpp>
#include <set>
#include <sstream>

#include "base/json.h"
#include "base/text.h"
#include "tokenizer/added_vocabulary.h"
#include "tokenizer/loading.h"

namespace keel {
namespace {

constexpr const char* tokenizer_settings = "tokenizer_config.json";
constexpr const char* tokenizer_pipeline = "tokenizer.json";

/// An empty object if there is no such file.
Json json_in(const ModelFiles& files, const std::string& name) {
  return files.contains(name) ? parse_json_object(files.at(name), name) : Json::object();
}

/// A file that the edit leaves as it was keeps its bytes.
void edit_json(ModelFiles& files, const std::string& name, const std::function<void(Json&)>& edit) {
  const Json before = json_in(files, name);
  Json after = before;
  edit(after);
  if (after != before) files[name] = after.dump(2) + "\n";
}

/// Adds a Python module, and those beside it that it imports. False if one is missing.
bool gather_module(const fs::path& folder, const std::string& module, ModelFiles& code) {
  const std::string name = module + ".py";
  if (code.contains(name)) return true;
  if (fs::path(name).has_parent_path() || !fs::is_regular_file(folder / name)) return false;
  std::istringstream lines(code[name] = read_file(folder / name));
  for (std::string line; std::getline(lines, line);) {
    std::string verb;
    std::string imported;
    std::istringstream(line) >> verb >> imported;
    const bool is_relative = (verb == "from" || verb == "import") && imported.size() > 1 && imported[0] == '.';
    if (is_relative && !gather_module(folder, imported.substr(1), code)) return false;
  }
  return true;
}

/// An `auto_map` names classes as "module.Class", or as "repository--module.Class" if they are on the hub.
bool gather_classes(const fs::path& folder, const Json& named, ModelFiles& code) {
  if (named.is_structured())
    return std::all_of(named.begin(), named.end(), [&](const Json& one) { return gather_classes(folder, one, code); });
  if (!named.is_string()) return true;
  const auto& name = named.get_ref<const std::string&>();
  return name.find("--") != std::string::npos || gather_module(folder, name.substr(0, name.rfind('.')), code);
}

ModelFiles read_tokenizer_files(const fs::path& path) {
  const fs::path folder = fs::is_directory(path) ? path : path.parent_path();
  ModelFiles files;
  for (const fs::path& file : tokenizer_files(path)) {
    // A tokenizer that was given as one file may have any name.
    const std::string usual_name = file.extension() == ".json" ? tokenizer_pipeline : "tokenizer.model";
    const bool is_nested = file.parent_path().filename() == additional_templates_name;
    const fs::path name = is_nested ? additional_templates_name / file.filename() : file.filename();
    files[file == path ? usual_name : name.string()] = read_file(file);
  }
  ModelFiles code;
  edit_json(files, tokenizer_settings, [&](Json& settings) {
    // These are other versions of tokenizer.json, which were not trained.
    settings.erase("fast_tokenizer_files");
    if (!gather_classes(folder, settings.value("auto_map", Json()), code)) settings.erase("auto_map");
  });
  files.merge(code);
  return files;
}

Json describe_token(const tokenizer::AddedToken& token) {
  return {{"content", token.content}, {"single_word", token.single_word}, {"lstrip", token.lstrip},
          {"rstrip", token.rstrip},   {"normalized", token.normalized},   {"special", token.special}};
}

/// Lists all of `tokenizer`'s added tokens, with their ids, wherever its readers look for them.
void write_added_tokens(ModelFiles& files, const Tokenizer& tokenizer,
                        const std::vector<tokenizer::AddedToken>& tokens) {
  std::map<TokenId, Json> by_id;
  for (const tokenizer::AddedToken& token : tokens) {
    if (const std::optional<TokenId> id = only_id(tokenizer, token.content)) by_id[*id] = describe_token(token);
  }
  edit_json(files, tokenizer_settings, [&](Json& settings) {
    if (files.contains(tokenizer_pipeline) && !settings.contains("added_tokens_decoder")) return;
    for (const auto& [id, token] : by_id) settings["added_tokens_decoder"][std::to_string(id)] = token;
  });
  if (!files.contains(tokenizer_pipeline)) return;
  Json pipeline = json_in(files, tokenizer_pipeline);
  std::set<Json> listed;
  for (const Json& token : pipeline["added_tokens"]) listed.insert(token.at("content"));
  const std::size_t before = pipeline["added_tokens"].size();
  for (auto& [id, token] : by_id) {
    token["id"] = id;
    if (!listed.contains(token["content"])) pipeline["added_tokens"].push_back(token);
  }
  if (pipeline["added_tokens"].size() > before) files[tokenizer_pipeline] = pipeline.dump() + "\n";
}

bool is_template_file(const std::string& name) { return name.ends_with(".jinja") || name == "chat_template.json"; }

void replace_templates(ModelFiles& files, const std::string& source) {
  std::erase_if(files, [](const auto& file) { return is_template_file(file.first); });
  edit_json(files, tokenizer_settings, [](Json& settings) { settings.erase("chat_template"); });
  files["chat_template.jinja"] = source;
}

/// Some servers stop only at the tokenizer's end token, whatever the model's configs say.
void make_end_token(ModelFiles& files, const std::string& token) {
  files.try_emplace(tokenizer_settings, "{}");
  for (const char* name : {tokenizer_settings, "special_tokens_map.json"}) {
    if (files.contains(name)) edit_json(files, name, [&](Json& settings) { settings["eos_token"] = token; });
  }
}

}  // namespace

std::string chat_templates_in(const ModelFiles& files) {
  std::string text = json_in(files, tokenizer_settings).value("chat_template", Json()).dump();
  for (const auto& [name, contents] : files) {
    if (is_template_file(name)) text += contents;
  }
  return text;
}

ModelFiles export_tokenizer(const ModelOrigin& origin) {
  ModelFiles files = read_tokenizer_files(origin.tokenizer_path);
  if (origin.chat_template) replace_templates(files, *origin.chat_template);
  const bool replaces_end = !origin.stop_tokens.empty() && origin.stop_tokens.front() != origin.end_token &&
                            chat_templates_in(files).find("eos_token") == std::string::npos;
  if (!replaces_end && origin.added_tokens.empty()) return files;
  const std::unique_ptr<Tokenizer> tokenizer = load_tokenizer_with(origin.tokenizer_path, origin.added_tokens);
  // The old end token too may be special only because the settings name it.
  write_added_tokens(files, *tokenizer, list_added_tokens(origin.tokenizer_path, origin.added_tokens));
  if (replaces_end) make_end_token(files, tokenizer->decode(std::span(origin.stop_tokens).first(1), false));
  return files;
}

}  // namespace keel
