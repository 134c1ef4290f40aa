// A language model with towers that turn images and videos into tokens.
#include "models/vision/llava/llava.h"

#include "models/composite.h"
#include "models/vision/llava/processor.h"
#include "nn/model.h"

namespace keel {
namespace {

/// With the sizes that transformers leaves out of a nested config when they are its defaults.
HfConfig text_config_of(const HfConfig& config) {
  const HfConfig text = config.object("text_config").with_defaults(R"({"model_type": "llama"})");
  const std::string type = text.text("model_type");
  if (type.ends_with("llava")) throw text.refuse("model_type", "it must be a language model's.");
  const std::map<std::string, std::string> own_sizes{
      {"llama", R"({"intermediate_size": 11008})"},
      {"mistral", R"({"intermediate_size": 14336})"},
      {"mixtral", R"({"intermediate_size": 14336, "num_local_experts": 8})"},
      {"qwen2", R"({"intermediate_size": 22016, "vocab_size": 151936})"},
      {"qwen3", R"({"intermediate_size": 22016, "vocab_size": 151936})"}};
  HfConfig sized = text;
  if (own_sizes.contains(type)) {
    sized =
        text.with_defaults(own_sizes.at(type))
            .with_defaults(
                R"({"hidden_size": 4096, "num_hidden_layers": 32, "num_attention_heads": 32, "vocab_size": 32000})");
  }
  // LLaVA ties the embeddings if either config says so. In Video-LLaVA the outer one decides.
  const bool is_tied = config.flag("tie_word_embeddings", false);
  const bool decides = is_tied || (config.text("model_type") == "video_llava" && config.has("tie_word_embeddings"));
  return decides ? sized.with(fmt::format(R"({{"tie_word_embeddings": {}}})", is_tied)) : sized;
}

LlavaTower read_llava_tower(const HfConfig& config, const char* field, const std::string& name) {
  const HfConfig text = text_config_of(config);
  const std::string strategy = config.text("vision_feature_select_strategy", "default");
  if (strategy != "default" && strategy != "full")
    throw config.refuse("vision_feature_select_strategy", "it must be default or full.");
  if (config.ids("vision_feature_layer").size() > 1)
    throw config.refuse("vision_feature_layer", "keel takes the features of one layer only.");
  ClipTowerSpec tower = read_clip_tower(config.object(field), config.integer("vision_feature_layer", -4096, -2));
  tower.keeps_class_token = strategy == "full";
  tower.video_frames = config.size("num_frames", tower.timed_frames > 0 ? tower.timed_frames : 8);
  if (tower.video_frames > 1024 || (tower.timed_frames > 0 && tower.video_frames > tower.timed_frames)) {
    throw config.refuse("num_frames", fmt::format("the tower takes at most {} frames.",
                                                  tower.timed_frames > 0 ? tower.timed_frames : 1024));
  }
  const std::int64_t hidden = text.size(text.has("n_embd") ? "n_embd" : "hidden_size");
  const bool bias = config.flag("multimodal_projector_bias", true);
  const double deviation = text.positive("initializer_range", 0.02);
  const ProjectorSpec projector{.prefix = "multi_modal_projector.",
                                .mlp = {.width = hidden,
                                        .activation = config.activation("projector_hidden_act", "gelu"),
                                        .activated = {"linear_1", bias, deviation},
                                        .output = {"linear_2", bias, deviation}}};
  return {
      tower,
      {.modalities = {"image"}, .tower_prefix = name + ".vision_model.", .projectors = {projector}, .hidden = hidden}};
}

Architecture with_media(const HfConfig& config, const Registry& registry, const std::vector<LlavaTower>& towers) {
  Architecture model = as_language_model(read_architecture(text_config_of(config), registry));
  model.side_inputs = declare_side_inputs(config, towers);
  for (std::int64_t place = 1; auto [tower, media] : towers) {
    media.declare_tower = [tower](ModelBuilder& builder) { return std::make_unique<const ClipTower>(builder, tower); };
    add_media_block(model, media, place++);
  }
  return model;
}

LlavaTower for_videos(LlavaTower spec) {
  spec.media.modalities = {"video"};
  spec.tower.keeps_class_token = true;
  return spec;
}

Architecture read_llava(const HfConfig& config, const Registry& registry) {
  std::vector towers{read_llava_tower(config, "vision_config", "vision_tower")};
  if (config.has("video_config")) {
    towers.push_back(for_videos(read_llava_tower(config, "video_config", "video_tower")));
    towers[1].media.projectors[0].prefix = "video_projector.";
  } else {
    towers[0].media.modalities.insert("video");
  }
  return with_media(config, registry, towers);
}

Architecture read_video_llava(const HfConfig& config, const Registry& registry) {
  return with_media(config, registry,
                    {read_llava_tower(config, "vision_config", "image_tower"),
                     for_videos(read_llava_tower(config, "vision_config", "video_tower"))});
}

ModelFamily family_with_towers(const std::string& name, decltype(read_llava)* read, const Registry& registry) {
  return {.read = [read, &registry](const HfConfig& config) { return read(config, registry); },
          .classes = {name + "ForConditionalGeneration", name + "Model"},
          .text_config = text_config_of,
          .outer_fields = {"vision_", "image_", "video_", "num_frames", "projector_", "multimodal_"}};
}

}  // namespace

ModelFamily llava_family(const Registry& registry) { return family_with_towers("Llava", read_llava, registry); }

ModelFamily video_llava_family(const Registry& registry) {
  return family_with_towers("VideoLlava", read_video_llava, registry);
}

}  // namespace keel
