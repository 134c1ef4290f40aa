#include "model/lora.h"

#include <cmath>

#include "base/text.h"
#include "model/freezing.h"
#include "model/tensor_names.h"

namespace keel {
namespace {

/// As in PEFT, a target is the end of a name, from a dot on. With a `*` it is a pattern instead.
bool is_target(const std::string& layer, const std::string& target) {
  if (target.find('*') != std::string::npos) return name_matches(layer + ".weight", target + ".weight");
  return ("." + layer).ends_with("." + target) || ("." + plain_name(layer + ".")).ends_with("." + target + ".");
}

bool means_the_usual(const std::string& target) { return target == "all" || target == "all-linear"; }

std::string list_layer_names(const Model& model) {
  std::set<std::string> names;
  for (const std::string& layer : model.linear_layers) names.insert(last_name(layer));
  return either({names.begin(), names.end()});
}

}  // namespace

double lora_alpha(const LoraConfig& lora) { return lora.alpha.value_or(2 * static_cast<double>(*lora.rank)); }

double adapter_scale(const LoraConfig& lora) {
  const auto rank = static_cast<double>(*lora.rank);
  return lora_alpha(lora) / (lora.rank_stabilised ? std::sqrt(rank) : rank);
}

bool gets_adapter(const std::string& layer, bool is_usual_target, const LoraConfig& lora, const ModelConfig& settings) {
  const auto freezes = [&](const std::string& pattern) { return name_matches(layer + ".weight", pattern); };
  if (!lora.rank || std::ranges::any_of(settings.freeze.patterns, freezes)) return false;
  if (lora.targets.names.empty()) return is_usual_target;
  return std::ranges::any_of(lora.targets.names, [&](const std::string& target) {
    if (means_the_usual(target)) return is_usual_target;
    return is_target(layer, target) && may_train(target, layer);
  });
}

bool has_adapters_in_mixtures(const Model& model) {
  return std::ranges::any_of(model.adapted, [](const auto& entry) {
    const std::string plain = plain_name(entry.first + ".");
    return split_expert_name(plain) || plain.ends_with(".mlp.gate.");
  });
}

void check_adapters(const Model& model, const RunFile& run) {
  for (const std::string& target : run.config.lora.targets.names) {
    const auto is_named = [&](const auto& entry) { return is_target(entry.first, target); };
    if (means_the_usual(target) || std::ranges::any_of(model.adapted, is_named)) continue;
    throw bad_input(
        "{} has `{}`, which gives no layer an adapter. Name a linear layer that is neither in model.freeze "
        "nor in model.trainable: {}.",
        run.cite("lora.targets"), printable(target), list_layer_names(model));
  }
  if (model.adapted.empty()) {
    throw bad_input("{} and {} leave no layer for an adapter. Narrow them, or remove `lora`.", run.cite("model.freeze"),
                    run.cite("model.trainable"));
  }
  std::map<std::string, std::int64_t> by_place;
  for (const auto& [layer, stored] : model.adapted) {
    if (model.shapes.contains(layer + ".bias") && !model.frozen.contains(layer + ".bias")) {
      throw bad_input("{} trains `{}.bias`, but that layer has an adapter. Name the whole layer, or none of it.",
                      run.cite("model.trainable"), layer);
    }
    if (const auto expert = split_expert_name(plain_name(layer + ".")))
      ++by_place[expert->feed_forward + expert->projection];
  }
  // Or the ranks that hold them would run different programs.
  for (const auto& [place, count] : by_place) {
    if (count == model.routers.front().size() - 1) continue;
    throw bad_input("{} gives adapters to only some experts' `{}`. Treat all of a layer's experts alike.",
                    run.cite("lora.targets"), place.substr(0, place.size() - 1));
  }
}

}  // namespace keel
