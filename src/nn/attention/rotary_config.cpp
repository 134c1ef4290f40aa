#include "nn/attention/rotary_config.h"

#include <cmath>
#include <map>

#include "nn/architecture/config_json.h"

namespace keel {
namespace {

std::map<std::string, std::vector<std::string>> own_fields_by_kind() {
  return {
      {"default", {}},
      {"linear", {"factor"}},
      {"dynamic", {"factor"}},
      {"proportional", {"factor"}},
      {"llama3", {"factor", "low_freq_factor", "high_freq_factor"}},
      {"longrope", {"factor", "attention_factor", "short_factor", "long_factor"}},
      {"yarn",
       {"factor", "attention_factor", "beta_fast", "beta_slow", "truncate", "finetuned", "mscale", "mscale_all_dim"}}};
}

const char* kind_field(const HfConfig& scaling) { return scaling.has("rope_type") ? "rope_type" : "type"; }

}  // namespace

std::optional<HfConfig> rotary_object(const HfConfig& config) {
  // transformers lets the older field win when a file has both, unless it is empty.
  const bool is_older = config.has("rope_scaling") && !json_of(config.object("rope_scaling")).empty();
  const std::string field = is_older ? "rope_scaling" : "rope_parameters";
  config.has("rope_parameters");  // A change to either name is made to the one in use.
  return config.has(field) ? std::optional(config.object(field)) : std::nullopt;
}

std::string rotary_kind(const HfConfig& scaling) {
  const std::string kind = scaling.text(kind_field(scaling), "default");
  // Qwen2.5-VL's name for no scaling.
  return kind == "mrope" ? "default" : kind;
}

std::vector<std::string> rotary_fields(const std::string& kind) {
  std::vector<std::string> fields = own_fields_by_kind()[kind];
  fields.insert(fields.end(), {"rope_type", "type", "rope_theta", "partial_rotary_factor"});
  if (kind == "llama3" || kind == "yarn" || kind == "longrope") fields.emplace_back("original_max_position_embeddings");
  return fields;
}

void check_rotary(const HfConfig& scaling, const std::vector<std::string>& own_fields) {
  const std::string kind = rotary_kind(scaling);
  if (!own_fields_by_kind().contains(kind))
    throw scaling.refuse(kind_field(scaling),
                         "keel supports only default, linear, dynamic, llama3, yarn, longrope or proportional.");
  std::vector<std::string> known = rotary_fields(kind);
  known.insert(known.end(), own_fields.begin(), own_fields.end());
  known.emplace_back("original_max_position_embeddings");
  for (const std::string& field : scaling.fields()) {
    if (std::ranges::count(known, field) == 0)
      throw scaling.refuse(field,
                           fmt::format("keel does not support that field for `{}` rotary scaling. Remove it.", kind));
  }
}

double yarn_amplitude(double factor, double weight) { return factor > 1 ? 1 + 0.1 * weight * std::log(factor) : 1; }

}  // namespace keel
