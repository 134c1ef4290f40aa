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
    if (json.contains("text_config")) json["text_config"][field] = size;
    if (json.contains(field) || !json.contains("text_config")) json[field] = size;
  }
  ModelEdit edit{rewritten(config, json)};

  const Model before = build_model(model, {}, 0);
  const Model after = build_model(read_architecture(edit.config, *context.run.registry), {}, 0);
  std::set<std::string> grown;
  for (const auto& [name, shape] : after.shapes) {
    if (before.shapes.at(name) != shape) grown.insert(name);
  }
  edit.origin_of = [grown, rows = model.vocabulary](const std::string& name) {
    return WeightOrigin{.name = name, .rows = grown.contains(name) ? std::optional(rows) : std::nullopt};
  };
  edit.notes.push_back(fmt::format("The embedding grows from {} to {} rows, to hold the tokenizer's tokens",
                                   with_commas(model.vocabulary), with_commas(size)));
  return edit;
}

}  // namespace keel
