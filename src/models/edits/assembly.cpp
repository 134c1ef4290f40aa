#include "models/edits/assembly.h"

#include <nlohmann/json.hpp>

#include "base/text.h"
#include "models/edits/upcycling.h"
#include "models/families.h"
#include "nn/architecture/config_changes.h"
#include "nn/head/objective.h"
#include "nn/linear/weight_format.h"
#include "nn/tuning/lora.h"
#include "nn/tuning/tensor_names.h"
#include "nn/vision/vision_tower.h"

namespace keel {
namespace {

constexpr std::int64_t penultimate_layer = -2;

/// A CLIP or LanguageBind folder describes a text tower too.
HfConfig vision_part_of(const HfConfig& config) {
  const HfConfig vision = config.has("vision_config") ? config.object("vision_config") : config;
  return vision.with_defaults(R"({"model_type": "clip_vision_model"})");
}

Json with_image_tower(const Json& language, const AddedTower& tower) {
  const HfConfig vision = vision_part_of(tower.config);
  return {{"model_type", "llava"},
          {"architectures", {"LlavaForConditionalGeneration"}},
          {"text_config", language},
          {"vision_config", vision.json()},
          {"image_token_index", tower.token_id},
          {"image_seq_length", read_tower(vision, penultimate_layer).rows_per_frame() - 1},
          {"vision_feature_layer", penultimate_layer},
          {"vision_feature_select_strategy", "default"},
          {"projector_hidden_act", "gelu"}};
}

void add_video_tower(Json& llava, const AddedTower& tower) {
  const HfConfig vision = vision_part_of(tower.config);
  const std::int64_t frames = read_tower(vision, penultimate_layer).timed_frames;
  llava["video_config"] = vision.json();
  llava["video_token_index"] = tower.token_id;
  if (frames > 0 && !llava.contains("num_frames")) llava["num_frames"] = frames;
}

}  // namespace

Assembly::Assembly(const HfConfig& given, const RunFile& run, const std::map<MediumKind, AddedTower>& towers,
                   const TableEdits& edits)
    : config_(given), given_(read_architecture(given, *run.registry)), adds_experts_(run.config.model.experts) {
  Json json = given.json();
  if (towers.contains(MediumKind::image)) {
    if (!given_.media.empty())
      throw bad_input("{}: the model has a vision tower already. Remove the setting.", run.cite("model.vision_tower"));
    json = with_image_tower(json, towers.at(MediumKind::image));
    json["tie_word_embeddings"] = !given_.tied_names.empty();
    if (given.has("num_frames")) json["num_frames"] = given.size("num_frames");
  }
  if (towers.contains(MediumKind::video)) {
    if (json["model_type"] != "llava" || json.contains("video_config")) {
      throw bad_input("{}: {}.", run.cite("model.video_tower"),
                      json.contains("vision_config") ? "the model has a video tower already. Remove the setting"
                                                     : "the model has no tower for images. Add model.vision_tower");
    }
    add_video_tower(json, towers.at(MediumKind::video));
  }
  for (const auto& [kind, tower] : towers) added_towers_.insert(kind);
  if (adds_experts_) {
    const HfConfig whole = given.rewritten(json);
    const bool is_nested = json.contains("text_config");
    (is_nested ? json["text_config"] : json) = with_experts(is_nested ? text_config_of(whole) : whole, run);
  }
  const bool unties = edits.unties && !given_.tied_names.empty();
  if (unties) set_tied(json, false);
  config_ = given.rewritten(json);
  architecture_ = adds_experts_ || !towers.empty() || unties ? read_architecture(config_, *run.registry) : given_;
  if (edits.least_vocabulary > architecture_.vocabulary) {
    const Model before = build_model(architecture_, {}, 0);
    if (json.contains("text_config")) json["text_config"]["vocab_size"] = edits.least_vocabulary;
    if (json.contains("vocab_size") || !json.contains("text_config")) json["vocab_size"] = edits.least_vocabulary;
    config_ = given.rewritten(json);
    architecture_ = read_architecture(config_, *run.registry);
    for (const auto& [name, shape] : build_model(architecture_, {}, 0).shapes) {
      if (before.shapes.at(name) != shape) grown_.insert(name);
    }
  }
  architecture_.lora = run.config.lora;
  architecture_.weight_format = find_weight_format(run);
  architecture_.objective = make_objective(run);
}

void Assembly::ignore_outer_rotary_length(const Registry& registry) {
  Json json = config_.json();
  if ((json.contains("text_config") ? json["text_config"] : json).erase("original_max_position_embeddings") == 0)
    return;
  architecture_.add_blocks = read_architecture(trained_config_.emplace(config_.rewritten(json)), registry).add_blocks;
}

Shape Assembly::given_shape(const std::string& name, const Shape& shape) const {
  Shape given = shape;
  if (grown_.contains(name)) given[0] = given_.vocabulary;
  return given;
}

std::vector<std::string> Assembly::spellings_of(const WeightOrigin& origin) const {
  std::vector<std::string> spellings;
  const auto add = [&](const std::string& name) {
    spellings.push_back(name);
    if (name.starts_with(given_.base_prefix)) spellings.push_back(name.substr(given_.base_prefix.size()));
  };
  add(origin.name);
  for (const auto& [embedding, head] : given_.tied_names) {
    if (origin.name == embedding || origin.name == head) add(origin.name == head ? embedding : head);
  }
  return spellings;
}

WeightOrigin Assembly::origin_of(const std::string& name) const {
  if (is_adapter_factor(name)) return {};
  const std::string module = name.substr(0, name.find('.'));
  const bool adds_images = added_towers_.contains(MediumKind::image);
  const bool adds_videos = added_towers_.contains(MediumKind::video);
  const std::string inner = name.substr(module.size() + 1);
  if (adds_images && module == "vision_tower") return {inner, MediumKind::image};
  if (adds_videos && module == "video_tower") return {inner, MediumKind::video};
  if ((adds_images && module == "multi_modal_projector") || (adds_videos && module == "video_projector")) return {};
  const std::string plain = plain_name(adds_images ? inner : name);
  if (!adds_experts_) return {adds_images ? inner : name};
  if (plain.ends_with(".mlp.gate.weight") || plain.find(".shared_expert") != std::string::npos) return {};
  const std::optional<ExpertName> expert = split_expert_name(plain);
  return {expert ? expert->feed_forward + expert->projection : adds_images ? inner : name};
}

}  // namespace keel
