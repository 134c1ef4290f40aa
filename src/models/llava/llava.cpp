// A language model with towers that turn images and videos into tokens.
#include "models/llava/llava.h"

#include "models/composite.h"
#include "models/llava/processor.h"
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

MediaBlockSpec read_media_block(const HfConfig& config, const char* field, const std::string& tower) {
  const HfConfig text = text_config_of(config);
  const std::string strategy = config.text("vision_feature_select_strategy", "default");
  if (strategy != "default" && strategy != "full")
    throw config.refuse("vision_feature_select_strategy", "it must be default or full.");
  if (config.ids("vision_feature_layer").size() > 1)
    throw config.refuse("vision_feature_layer", "keel takes the features of one layer only.");
  MediaBlockSpec spec{.tower_prefix = tower + ".vision_model.", .projector_prefix = "multi_modal_projector."};
  spec.tower = read_tower(config.object(field), config.integer("vision_feature_layer", -4096, -2));
  spec.keeps_class_token = strategy == "full";
  spec.video_frames = config.size("num_frames", spec.tower.timed_frames > 0 ? spec.tower.timed_frames : 8);
  if (spec.video_frames > 1024 || (spec.tower.timed_frames > 0 && spec.video_frames > spec.tower.timed_frames)) {
    throw config.refuse("num_frames", fmt::format("the tower takes at most {} frames.",
                                                  spec.tower.timed_frames > 0 ? spec.tower.timed_frames : 1024));
  }
  spec.projector_activation = config.activation("projector_hidden_act", "gelu");
  spec.projector_bias = config.flag("multimodal_projector_bias", true);
  spec.hidden = text.size(text.has("n_embd") ? "n_embd" : "hidden_size");
  spec.deviation = text.positive("initializer_range", 0.02);
  return spec;
}

Architecture with_media(const HfConfig& config, const Registry& registry, const std::vector<MediaBlockSpec>& blocks) {
  Architecture model = as_language_model(read_architecture(text_config_of(config), registry));
  model.side_inputs = declare_side_inputs(config, blocks);
  model.add_blocks = [blocks, add_language_model = model.add_blocks](ModelBuilder& builder) {
    add_language_model(builder);
    for (std::int64_t place = 1; const MediaBlockSpec& block : blocks) {
      builder.add_block<MediaBlock>(block.modalities.contains("image") ? "image tower" : "video tower", block);
      builder.move_last_block_to(place++);
    }
  };
  return model;
}

MediaBlockSpec for_videos(MediaBlockSpec spec) {
  spec.modalities = {"video"};
  spec.keeps_class_token = true;
  return spec;
}

Architecture read_llava(const HfConfig& config, const Registry& registry) {
  std::vector blocks{read_media_block(config, "vision_config", "vision_tower")};
  blocks[0].modalities = {"image"};
  if (config.has("video_config")) {
    blocks.push_back(for_videos(read_media_block(config, "video_config", "video_tower")));
    blocks[1].projector_prefix = "video_projector.";
  } else {
    blocks[0].modalities.insert("video");
  }
  return with_media(config, registry, blocks);
}

Architecture read_video_llava(const HfConfig& config, const Registry& registry) {
  MediaBlockSpec images = read_media_block(config, "vision_config", "image_tower");
  images.modalities = {"image"};
  return with_media(config, registry, {images, for_videos(read_media_block(config, "vision_config", "video_tower"))});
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
