#include "models/layer_types.h"

#include <nlohmann/json.hpp>

#include "nn/architecture/config_json.h"
#include "nn/architecture/size_limits.h"

namespace keel {

std::vector<bool> read_layer_types(const HfConfig& config, const std::string& other,
                                   const std::function<bool(std::int64_t)>& by_default) {
  std::vector<bool> is_other(read_layer_count(config));
  const std::vector<std::string> types = config.texts("layer_types");
  if (!types.empty() && types.size() != is_other.size())
    throw config.refuse("layer_types",
                        fmt::format("it must have one entry for each of the {} layers.", is_other.size()));
  for (std::int64_t layer = 0; layer < std::ssize(is_other); ++layer) {
    is_other[layer] = types.empty() ? by_default(layer) : types[layer] == other;
    if (!types.empty() && !is_other[layer] && types[layer] != "full_attention")
      throw config.refuse("layer_types", fmt::format("this family has only full_attention and {}.", other));
  }
  return is_other;
}

std::vector<bool> read_layer_types(const HfConfig& config, const std::string& other, std::int64_t period) {
  return read_layer_types(config, other, [period](std::int64_t layer) { return (layer + 1) % period != 0; });
}

HfConfig with_rotary_of(const HfConfig& config, const std::string& layer_type, const std::string& theta_field,
                        double default_theta) {
  Json rotary = Json::object();
  if (config.has("rope_parameters")) {
    const HfConfig by_type = config.object("rope_parameters");
    for (const std::string& field : by_type.fields()) {
      if (field != "full_attention" && field != "sliding_attention")
        throw by_type.refuse(
            field, "this family has rotary settings for full_attention and sliding_attention. Move it into one.");
    }
    if (by_type.has(layer_type)) rotary = json_of(by_type.object(layer_type));
  }
  if (config.has("rope_scaling") && layer_type == "full_attention" && !config.object("rope_scaling").fields().empty()) {
    const HfConfig scaling = config.object("rope_scaling");
    if (!scaling.has("rope_type"))
      scaling.refuse_if_set("type", "for this family transformers reads only `rope_type`. Rename it.");
    rotary.update(json_of(scaling));
  }
  const double theta = theta_field.empty() ? default_theta : config.positive(theta_field, default_theta);
  if (!rotary.contains("rope_theta")) rotary["rope_theta"] = theta;
  return config.with(Json{{"rope_parameters", rotary}, {"rope_scaling", nullptr}}.dump());
}

std::int64_t read_needed_window(const HfConfig& config, std::optional<std::int64_t> fallback) {
  return config.size("sliding_window", config.is_null("sliding_window") ? std::nullopt : fallback);
}

}  // namespace keel
