#include "models/vision/llava/processor.h"

#include <nlohmann/json.hpp>

#include "data/media/pixels.h"
#include "models/vision/llava/preprocessing.h"
#include "nn/architecture/config_json.h"

namespace keel {
namespace {

bool is_plain_llava(const HfConfig& config) { return config.text("model_type") == "llava"; }

const char* processor_class(const HfConfig& config) {
  return is_plain_llava(config) ? "LlavaProcessor" : "VideoLlavaProcessor";
}

std::optional<std::int64_t> placeholder_id(const HfConfig& config, std::string_view modality) {
  std::optional<std::int64_t> id;
  for (const char* ending : {"index", "id"}) {
    const std::string field = fmt::format("{}_token_{}", modality, ending);
    if (config.has(field)) id = config.integer(field, 0);
  }
  return id;
}

/// The settings that images and videos share.
Json joint_processor(const HfConfig& config, const Tokenizer* tokenizer) {
  Json processor{{"processor_class", processor_class(config)},
                 {"patch_size", config.object("vision_config").size("patch_size", 32)},
                 {"vision_feature_select_strategy", config.text("vision_feature_select_strategy", "default")},
                 {"num_additional_image_tokens", 1}};
  for (const std::string_view modality : {"image", "video"}) {
    const std::optional<std::int64_t> found = placeholder_id(config, modality);
    if (tokenizer == nullptr || !found || (modality == "video" && is_plain_llava(config))) continue;
    const auto id = static_cast<TokenId>(*found);
    processor[fmt::format("{}_token", modality)] = tokenizer->decode({&id, 1}, /*skip_special=*/false);
  }
  return processor;
}

Json own_processor(const HfConfig& config, const HfConfig& processor, const PixelFormat& shape) {
  Json settings = json_of(processor);
  if (!settings.contains("size")) settings["size"] = {{"shortest_edge", shape.side}};
  if (!settings.contains("crop_size")) settings["crop_size"] = {{"height", shape.side}, {"width", shape.side}};
  settings.erase("feature_extractor_type");
  settings.erase("auto_map");
  settings["processor_class"] = processor_class(config);
  if (!shape.is_video && !settings.contains("image_processor_type"))
    settings["image_processor_type"] = "CLIPImageProcessor";
  return settings;
}

/// With no stand-in, the tower rehearses on black frames.
SideInputType declare_side_input(const HfConfig& config, const LlavaTower& block, const std::string& modality) {
  const bool is_video = modality == "video";
  const PixelFormat shape{
      .is_video = is_video, .side = block.tower.side, .frames = is_video ? block.tower.video_frames : 1};
  const std::int64_t tokens = shape.frames * block.tower.tokens_per_frame();
  const std::int64_t bytes = 3 * shape.frames * shape.side * shape.side;
  SideInputType type{.modality = modality, .token_id = placeholder_id(config, modality), .most_tokens = tokens};
  type.sample_bytes = [tokens, bytes](std::int64_t length) { return divide_up(length, tokens) * bytes; };
  // The tower has a clip twice on the host, in fp32.
  type.fixed_bytes = decoder_library_bytes + 2 * std::int64_t{sizeof(float)} * bytes;
  type.processor_files = {processor_file(false), processor_file(true), joint_processor_file};
  type.processor_source = [is_video](const ModelConfig& settings) {
    return is_video && settings.video_tower ? settings.video_tower : settings.vision_tower;
  };
  type.make_loader = [shape, tokens](const fs::path& folder, const DataConfig& data) {
    const HfConfig processor = read_processor(folder, shape.is_video, data);
    PixelFormat format = read_pixel_format(processor, shape);
    refuse_unread_changes(processor);
    format.most_pixels = data.max_pixels;
    return pixel_loader(format, tokens);
  };
  type.export_files = [config, shape](const fs::path& folder, const DataConfig& data, const Tokenizer* tokenizer) {
    return std::map<std::string, std::string>{
        {processor_file(shape.is_video),
         own_processor(config, read_processor(folder, shape.is_video, data), shape).dump(2) + "\n"},
        {joint_processor_file, joint_processor(config, tokenizer).dump(2) + "\n"}};
  };
  return type;
}

}  // namespace

std::vector<std::shared_ptr<const SideInputType>> declare_side_inputs(const HfConfig& config,
                                                                      const std::vector<LlavaTower>& blocks) {
  std::vector<std::shared_ptr<const SideInputType>> types;
  for (const LlavaTower& block : blocks) {
    for (const std::string& modality : block.media.modalities)
      types.push_back(std::make_shared<const SideInputType>(declare_side_input(config, block, modality)));
  }
  return types;
}

}  // namespace keel
