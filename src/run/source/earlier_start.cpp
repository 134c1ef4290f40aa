#include "run/source/earlier_start.h"

#include <ranges>

#include "base/text.h"
#include "checkpoint/checkpoint_folders.h"
#include "data/place.h"
#include "train/output/output_folder.h"

namespace keel {
namespace {

constexpr const char* head_key = "output layer that config.json ties";
constexpr const char* trained_tokens_key = "tokens whose rows the adapter holds";

ModelDecisions decisions_in(const RunIdentity& identity) {
  const std::string config = identity.contains(model_config_key) ? identity.at(model_config_key) : "";
  if (!identity.contains(head_key) || !identity.contains(trained_tokens_key))
    return {.edits_model = false, .config_fingerprint = config};
  ModelDecisions decisions{.head_differs = identity.at(head_key) == "differs", .config_fingerprint = config};
  for (const std::string& word : split(identity.at(trained_tokens_key), ' ')) {
    if (const std::optional<int> id = parse_count(word)) decisions.trained_tokens.push_back(*id);
  }
  return decisions;
}

}  // namespace

void ModelDecisions::record_in(RunIdentity& identity) const {
  if (!edits_model) return;
  identity[head_key] = head_differs ? "differs" : "does not differ";
  std::vector<std::string> ids;
  ids.reserve(trained_tokens.size());
  for (const std::int64_t id : trained_tokens) ids.push_back(std::to_string(id));
  identity[trained_tokens_key] = ids.empty() ? "none" : join(ids, " ");
}

std::optional<ModelDecisions> earlier_decisions(const fs::path& output_folder) {
  const fs::path parent = output_folder / checkpoints_name;
  std::vector<std::int64_t> steps;
  // Whatever opens the folder or resumes from it says what is wrong with it.
  complaint_of([&] { steps = list_checkpoints(parent); });
  for (const std::int64_t step : steps | std::views::reverse) {
    RunIdentity identity;
    if (complaint_of([&] { identity = read_manifest_outline(checkpoint_folder(parent, step)).label.identity; }).empty())
      return decisions_in(identity);
  }
  return std::nullopt;
}

}  // namespace keel
