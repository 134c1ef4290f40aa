#include "run/source/processor_files.h"

#include <nlohmann/json.hpp>

#include "models/llava/preprocessing.h"

namespace keel {

void add_processor_files(ModelFiles& files, const HfConfig& config, const Architecture& architecture,
                         const std::map<MediumKind, fs::path>& folders, const Tokenizer* tokenizer) {
  Json processor{{"processor_class", architecture.family == "llava" ? "LlavaProcessor" : "VideoLlavaProcessor"},
                 {"patch_size", config.object("vision_config").size("patch_size", 32)},
                 {"vision_feature_select_strategy", config.text("vision_feature_select_strategy", "default")},
                 {"num_additional_image_tokens", 1}};
  for (const auto& [kind, shape] : architecture.media) {
    const std::optional<HfConfig> given = find_processor(folders.at(kind), kind);
    Json settings = given ? given->json()
                          : Json{{"size", {{"shortest_edge", shape.side}}},
                                 {"crop_size", {{"height", shape.side}, {"width", shape.side}}}};
    settings.erase("feature_extractor_type");
    settings.erase("auto_map");
    settings["processor_class"] = processor["processor_class"];
    if (kind == MediumKind::image && !settings.contains("image_processor_type"))
      settings["image_processor_type"] = "CLIPImageProcessor";
    files[kind == MediumKind::image ? "preprocessor_config.json" : "video_preprocessor_config.json"] =
        settings.dump(2) + "\n";
    if (tokenizer == nullptr || !shape.token_id || (kind == MediumKind::video && architecture.family == "llava"))
      continue;
    const auto id = static_cast<TokenId>(*shape.token_id);
    processor[std::string(name_of(kind)) + "_token"] = tokenizer->decode({&id, 1}, /*skip_special=*/false);
  }
  files["processor_config.json"] = processor.dump(2) + "\n";
}

}  // namespace keel
