#include "models/edits/config_changes.h"

#include <nlohmann/json.hpp>

#include "nn/architecture/architecture.h"
#include "nn/architecture/config_json.h"
#include "nn/attention/rotary_config.h"

namespace keel {
namespace {

constexpr const char* older_rotary = "rope_scaling";
constexpr const char* newer_rotary = "rope_parameters";
/// A config may have these beside its rotary object as well as in it.
constexpr std::array rotary_twins{"rope_theta", "partial_rotary_factor", "original_max_position_embeddings"};

bool has_object(const Json& config, const char* field) {
  return config.contains(field) && config[field].is_object() && !config[field].empty();
}

Json kind_of_rotary(const Json& rotary) { return rotary.value("rope_type", rotary.value("type", Json())); }

/// Where each kind of layer has a rotary object, a plain change is one to that of the layers that see all keys.
Json* rotary_of_full_attention(Json& config) {
  return has_object(config, newer_rotary) && has_object(config[newer_rotary], "full_attention")
             ? &config[newer_rotary]["full_attention"]
             : nullptr;
}

/// `field` is either name of the rotary object. Null turns scaling off.
void change_rotary(Json& config, const std::string& field, const Json& value) {
  if (Json* full = rotary_of_full_attention(config);
      full != nullptr && !value.contains("full_attention") && !value.contains("sliding_attention")) {
    Json alone{{newer_rotary, *full}};
    change_rotary(alone, field, value);
    *full = alone[newer_rotary];
    return;
  }
  // transformers reads only the older one if a file has both.
  Json rotary = has_object(config, older_rotary)   ? config[older_rotary]
                : has_object(config, newer_rotary) ? config[newer_rotary]
                                                   : Json::object();
  Json change = value.is_null() ? Json{{"rope_type", "default"}} : value;
  // That kind says which pairs turn, and has a linear scaling of its own.
  const Json wanted = kind_of_rotary(change);
  if (kind_of_rotary(rotary) == "proportional" && (wanted == "default" || wanted == "linear")) {
    change.erase("type");
    change["rope_type"] = "proportional";
    if (wanted == "default") change["factor"] = nullptr;
  }
  if (const Json kind = kind_of_rotary(change); kind.is_string()) {
    Json kept = Json::object();
    for (const std::string& name : rotary_fields(kind)) {
      if (rotary.contains(name)) kept[name] = name == "type" ? kind : rotary[name];
    }
    // These belong to the family, whatever the scaling.
    for (const char* name : {"mrope_section", "mrope_interleaved", "llama_4_scaling_beta"}) {
      if (rotary.contains(name)) kept[name] = rotary[name];
    }
    constexpr const char* length = "original_max_position_embeddings";
    if (rotary.contains("llama_4_scaling_beta") && rotary.contains(length)) kept[length] = rotary[length];
    kept["rope_type"] = kind;
    rotary = kept;
  }
  rotary.merge_patch(change);
  for (const char* twin : rotary_twins) {
    if (config.contains(twin) && change.contains(twin) && !change[twin].is_null()) config[twin] = change[twin];
  }
  const std::string place = has_object(config, newer_rotary) ? newer_rotary
                            : config.contains(older_rotary)  ? older_rotary
                                                             : field;
  config.erase(older_rotary);
  config[place] = value.is_null() && place == older_rotary && !rotary.contains("rope_theta") ? Json() : rotary;
}

/// Sets one field of a config.json, or of its `text_config`, and nothing else.
void change_field(Json& config, const std::string& field, const Json& value) {
  if (const std::size_t dot = field.find('.'); dot != std::string::npos)
    return change_field(config, field.substr(0, dot), Json{{field.substr(dot + 1), value}});
  if ((field == older_rotary || field == newer_rotary) && (value.is_object() || value.is_null()))
    return change_rotary(config, field, value);
  if (value.is_object() && has_object(config, field.c_str())) {
    for (const auto& [inner, change] : value.items()) change_field(config[field], inner, change);
    return;
  }
  config[field] = value;
  if (std::ranges::count(rotary_twins, field) == 0) return;
  if (Json* full = rotary_of_full_attention(config)) (*full)[field] = value;
  for (const char* place : {older_rotary, newer_rotary}) {
    if (has_object(config, place) && config[place].contains(field)) config[place][field] = value;
  }
}

}  // namespace

HfConfig read_changed_config(const std::optional<fs::path>& file, const ConfigFields& changes, const Registry& registry,
                             bool replaces_objects) {
  if (changes.empty()) return HfConfig::read(file.value());
  const std::map<std::string, std::string> gpt2_names{
      {"num_hidden_layers", "n_layer"},           {"hidden_size", "n_embd"},
      {"num_attention_heads", "n_head"},          {"intermediate_size", "n_inner"},
      {"max_position_embeddings", "n_positions"}, {"rms_norm_eps", "layer_norm_epsilon"}};
  Json json = file ? read_json_object(*file) : Json::object();
  const Json type =
      changes.contains("model_type") ? Json::parse(changes.at("model_type")) : json.value("model_type", Json());
  const bool is_gpt2 = type == "gpt2";
  const ModelFamily* family = type.is_string() ? registry.find<ModelFamily>(type.get<std::string>()) : nullptr;
  const auto is_outer = [family](const std::string& field) {
    return family != nullptr && std::ranges::any_of(family->outer_fields,
                                                    [&](const std::string& start) { return field.starts_with(start); });
  };
  std::set<std::string> changed;
  for (const auto& [name, text] : changes) {
    const std::string& field = is_gpt2 && gpt2_names.contains(name) ? gpt2_names.at(name) : name;
    // In a composite model, a field that is not its own is its language model's.
    const bool is_nested = json.value("text_config", Json()).is_object() &&
                           !json.contains(field.substr(0, field.find('.'))) && !is_outer(field);
    Json& fields = is_nested ? json["text_config"] : json;
    if (name != field) fields.erase(name);
    changed.insert(field.substr(0, field.find('.')));
    if (!replaces_objects) {
      change_field(fields, field, Json::parse(text));
      // What such a model says in both places is read from the inner one.
      if (!is_nested && field != "model_type" && field != "architectures" &&
          json.value("text_config", Json()).contains(field))
        change_field(json["text_config"], field, Json::parse(text));
      continue;
    }
    fields[field] = Json::parse(text);
    // transformers 5 keeps it one level down, where it would win.
    if (field == "rope_theta" && fields.value("rope_parameters", Json()).is_object())
      fields["rope_parameters"][field] = Json::parse(text);
  }
  return changed_config(std::move(json), file ? file->string() + " with model.config" : "model.config",
                        std::move(changed));
}

void set_tied(Json& config, bool is_tied) {
  config["tie_word_embeddings"] = is_tied;
  if (has_object(config, "text_config")) config["text_config"]["tie_word_embeddings"] = is_tied;
}

}  // namespace keel
