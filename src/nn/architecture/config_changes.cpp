#include "nn/architecture/config_changes.h"

#include <nlohmann/json.hpp>

#include "nn/attention/rotary.h"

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

/// `field` is either name of the rotary object. Null turns scaling off.
void change_rotary(Json& config, const std::string& field, const Json& value) {
  // transformers reads only the older one if a file has both.
  Json rotary = has_object(config, older_rotary)   ? config[older_rotary]
                : has_object(config, newer_rotary) ? config[newer_rotary]
                                                   : Json::object();
  const Json change = value.is_null() ? Json{{"rope_type", "default"}} : value;
  if (const Json kind = kind_of_rotary(change); kind.is_string()) {
    Json kept = Json::object();
    for (const std::string& name : rotary_fields(kind)) {
      if (rotary.contains(name)) kept[name] = name == "type" ? kind : rotary[name];
    }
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

void merge_fields(Json& object, const Json& changes) {
  for (const auto& [field, value] : changes.items()) change_field(object, field, value);
}

}  // namespace

void change_field(Json& config, const std::string& field, const Json& value) {
  if (const std::size_t dot = field.find('.'); dot != std::string::npos)
    return change_field(config, field.substr(0, dot), Json{{field.substr(dot + 1), value}});
  if ((field == older_rotary || field == newer_rotary) && (value.is_object() || value.is_null()))
    return change_rotary(config, field, value);
  if (value.is_object() && has_object(config, field.c_str())) return merge_fields(config[field], value);
  config[field] = value;
  if (std::ranges::count(rotary_twins, field) == 0) return;
  for (const char* place : {older_rotary, newer_rotary}) {
    if (has_object(config, place) && config[place].contains(field)) config[place][field] = value;
  }
}

void set_tied(Json& config, bool is_tied) {
  config["tie_word_embeddings"] = is_tied;
  if (has_object(config, "text_config")) config["text_config"]["tie_word_embeddings"] = is_tied;
}

}  // namespace keel
