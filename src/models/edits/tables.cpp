#include "models/edits/tables.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "models/edits/config_changes.h"
#include "nn/architecture/config_json.h"
#include "nn/model.h"

namespace keel {

std::optional<ModelEdit> untie_head(const HfConfig& config, const Architecture& model, const EditContext& context) {
  if (!context.unties || model.tied_names.empty()) return std::nullopt;
  Json json = json_of(config);
  set_tied(json, false);
  return ModelEdit{rewritten(config, json)};
}

std::optional<ModelEdit> grow_vocabulary(const HfConfig& config, const Architecture& model,
                                         const EditContext& context) {
  const std::int64_t size = context.least_vocabulary;
  if (size <= model.vocabulary) return std::nullopt;
  Json json = json_of(config);
  for (const std::string& field : model.vocabulary_fields) {
    const auto grow = [&](Json& fields) {
      fields[field] = fields.value(field, Json()) > size ? fields[field] : Json(size);
    };
    if (json.contains("text_config")) grow(json["text_config"]);
    if (json.contains(field) || !json.contains("text_config")) grow(json);
  }
  ModelEdit edit{rewritten(config, json)};

  const Model before = build_model(model, {}, 0);
  const Model after = build_model(read_architecture(edit.config, *context.run.registry), {}, 0);
  std::map<std::string, std::int64_t> rows_before;
  for (const auto& [name, shape] : after.shapes) {
    if (before.shapes.at(name) != shape) rows_before[name] = before.shapes.at(name)[0];
  }
  edit.origin_of = [rows_before](const std::string& name) {
    return WeightOrigin{.name = name,
                        .rows = rows_before.contains(name) ? std::optional(rows_before.at(name)) : std::nullopt};
  };
  edit.notes.push_back(fmt::format("The embedding grows from {} to {} rows, to hold the tokenizer's tokens",
                                   with_commas(model.vocabulary), with_commas(size)));
  return edit;
}

}  // namespace keel
