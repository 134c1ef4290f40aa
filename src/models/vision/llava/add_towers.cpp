#include <nlohmann/json.hpp>

#include "data/side_inputs/placeholders.h"
#include "models/vision/llava/llava.h"
#include "nn/architecture/config_json.h"
#include "nn/vision/clip_tower.h"

namespace keel {
namespace {

constexpr std::int64_t penultimate_layer = -2;

/// The id that stands for a file: its placeholder's, or else that of a special token that text has no use for. The
/// vocabulary keeps its size.
TokenId choose_placeholder_id(const Tokenizer& tokenizer, const Modality& modality) {
  const bool is_image = modality.name == "image";
  for (const std::string& text :
       {modality.placeholder(), fmt::format("<|{}_pad|>", modality.name),
        fmt::format("<|reserved_special_token_{}|>", is_image ? 0 : 1), std::string("<unk>"), std::string("<pad>")}) {
    if (const std::optional<TokenId> id = special_id(tokenizer, text)) return *id;
  }
  return 0;
}

struct AddedTower {
  HfConfig config;
  std::int64_t token_id = 0;
};

AddedTower open_tower(const std::string& source, const Modality& modality, const EditContext& context,
                      ModelEdit& edit) {
  const fs::path folder = context.folder_of(source);
  if (!fs::exists(folder / "config.json"))
    throw bad_input("{} has no config.json. Give the folder of a CLIP model, or its hub id.", folder.string());
  const Tokenizer* tokenizer = context.tokenizer();
  const TokenId id = tokenizer != nullptr ? choose_placeholder_id(*tokenizer, modality) : 0;
  if (tokenizer != nullptr && id == 0 && !tokenizer->decode({&id, 1}, /*skip_special=*/true).empty()) {
    edit.warnings.push_back(
        fmt::format("the tokenizer has no {} and no spare special token, so the trained model names token 0 as "
                    "that placeholder. To use its processor in transformers, put one in model.add_tokens.",
                    modality.placeholder()));
  }
  // A CLIP or LanguageBind folder holds a text tower and its projections too.
  edit.sources[source] = "encoder.";
  const HfConfig config = HfConfig::read(folder / "config.json");
  const HfConfig vision = config.has("vision_config") ? config.object("vision_config") : config;
  return {vision.with_defaults(R"({"model_type": "clip_vision_model"})"), id};
}

Json with_image_tower(const HfConfig& language, const Architecture& model, const AddedTower& tower) {
  Json llava{{"model_type", "llava"},
             {"architectures", {"LlavaForConditionalGeneration"}},
             {"text_config", json_of(language)},
             {"vision_config", json_of(tower.config)},
             {"image_token_index", tower.token_id},
             {"image_seq_length", read_clip_tower(tower.config, penultimate_layer).rows_per_frame() - 1},
             {"vision_feature_layer", penultimate_layer},
             {"vision_feature_select_strategy", "default"},
             {"projector_hidden_act", "gelu"},
             {"tie_word_embeddings", !model.tied_names.empty()}};
  if (language.has("num_frames")) llava["num_frames"] = language.size("num_frames");
  return llava;
}

void add_video_tower(Json& llava, const AddedTower& tower) {
  const std::int64_t frames = read_clip_tower(tower.config, penultimate_layer).timed_frames;
  llava["video_config"] = json_of(tower.config);
  llava["video_token_index"] = tower.token_id;
  if (frames > 0 && !llava.contains("num_frames")) llava["num_frames"] = frames;
}

}  // namespace

std::optional<ModelEdit> add_towers(const HfConfig& config, const Architecture& model, const EditContext& context) {
  const RunFile& run = context.run;
  const std::optional<std::string> images = run.config.model.vision_tower;
  const std::optional<std::string> videos = run.config.model.video_tower;
  if (!images && !videos) return std::nullopt;
  ModelEdit edit{config};
  Json json = json_of(config);
  if (images) {
    if (!model.side_inputs.empty() || config.has("text_config"))
      throw bad_input("{}: the model has a vision tower already. Remove the setting.", run.cite("model.vision_tower"));
    json = with_image_tower(config, model, open_tower(*images, *modality_named("image"), context, edit));
    if (model.family == "gpt2")
      edit.warnings.emplace_back("transformers has no LLaVA on GPT-2, so only keel will load the trained model.");
  }
  if (videos) {
    if (json["model_type"] != "llava" || json.contains("video_config")) {
      throw bad_input("{}: {}.", run.cite("model.video_tower"),
                      json.contains("vision_config") ? "the model has a video tower already. Remove the setting"
                                                     : "the model has no tower for images. Add model.vision_tower");
    }
    add_video_tower(json, open_tower(*videos, *modality_named("video"), context, edit));
  }
  edit.config = rewritten(config, json);
  edit.origin_of = [images, videos](const std::string& name) -> WeightOrigin {
    const std::string module = name.substr(0, name.find('.'));
    const std::string inner = name.substr(module.size() + 1);
    if (images && module == "vision_tower") return {inner, *images};
    if (videos && module == "video_tower") return {inner, *videos};
    if ((images && module == "multi_modal_projector") || (videos && module == "video_projector")) return {};
    return {images ? inner : name};
  };
  return edit;
}

}  // namespace keel
