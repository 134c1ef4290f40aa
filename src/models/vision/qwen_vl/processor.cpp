#include "models/vision/qwen_vl/processor.h"

#include <nlohmann/json.hpp>

#include "data/media/pixels.h"
#include "models/vision/qwen_vl/preprocessing.h"
#include "nn/architecture/config_json.h"

namespace keel {
namespace {

/// The released models' settings, for a folder that has none.
std::string released_processor(QwenVersion version, bool is_video) {
  if (version == QwenVersion::two_and_a_half) return R"({"size": {"shortest_edge": 3136, "longest_edge": 12845056}})";
  return Json{{"size", {{"shortest_edge", is_video ? 4096 : 65536}, {"longest_edge", is_video ? 25165824 : 16777216}}},
              {"image_mean", {0.5, 0.5, 0.5}},
              {"image_std", {0.5, 0.5, 0.5}}}
      .dump();
}

HfConfig read_qwen_processor(const fs::path& folder, QwenVersion version, bool is_video, DataConfig data) {
  ConfigFields& changes = is_video ? data.video_processor : data.image_processor;
  // As in transformers' chat templates, asking for a rate or a number of frames turns their sampling on.
  for (const auto& [field, other] : {std::pair{"fps", "num_frames"}, {"num_frames", "fps"}}) {
    if (!is_video || !changes.contains(field) || changes.at(field) == "null") continue;
    changes.try_emplace("do_sample_frames", "true");
    changes.try_emplace(other, "null");
  }
  HfConfig processor = read_processor(folder, is_video, data, released_processor(version, is_video));
  // The file's other name for a limit would win over the run's.
  const Json size = Json::parse(changes.contains("size") ? changes.at("size") : "{}");
  for (const auto& [edge, other] : {std::pair{"shortest_edge", "min_pixels"}, {"longest_edge", "max_pixels"}}) {
    const bool is_changed = size.contains(edge) || changes.contains(fmt::format("size.{}", edge));
    if (!is_changed || changes.contains(other)) continue;
    Json json = json_of(processor);
    json.erase(other);
    processor = rewritten(processor, std::move(json));
  }
  return processor;
}

Json exported_processor(const HfConfig& processor, const QwenVision& vision, bool is_video) {
  const std::pair areas = read_areas(processor, vision.version, is_video);
  const bool is_third = vision.version == QwenVersion::three;
  const Patching& patching = vision.tower.patching;
  Json settings = json_of(processor);
  settings.update({{"processor_class", is_third ? "Qwen3VLProcessor" : "Qwen2_5_VLProcessor"},
                   {"patch_size", patching.patch},
                   {"temporal_patch_size", patching.frames},
                   {"merge_size", patching.merge}});
  // transformers takes `size` only whole.
  if (settings.contains("size"))
    settings["size"].update(Json{{"shortest_edge", areas.first}, {"longest_edge", areas.second}});
  if (!is_video && !settings.contains("image_processor_type"))
    settings["image_processor_type"] = "Qwen2VLImageProcessor";
  if (!is_video) return settings;
  settings.erase("image_processor_type");
  settings["video_processor_type"] = is_third ? "Qwen3VLVideoProcessor" : "Qwen2VLVideoProcessor";
  // Or its default would apply beside the number.
  if (settings.contains("num_frames") && !settings.contains("fps")) settings["fps"] = nullptr;
  return settings;
}

SideInputType declare_qwen_input(const HfConfig& config, const QwenVision& vision, std::int64_t vocabulary,
                                 const std::string& modality) {
  const bool is_video = modality == "video";
  // Qwen3.5 has another vocabulary.
  const std::int64_t first_id = config.text("model_type").starts_with("qwen3_5") ? 248053 : 151652;
  const auto token = [&](const std::string& field, std::int64_t offset) {
    return static_cast<TokenId>(config.integer(field, 0, first_id + offset));
  };
  const std::pair brackets{token("vision_start_token_id", 0), token("vision_end_token_id", 1)};
  const std::string pad = fmt::format("<|{}_pad|>", modality);
  SideInputType type{.modality = modality,
                     .token_id = token(modality + "_token_id", is_video ? 4 : 3),
                     .most_tokens = std::numeric_limits<std::int32_t>::max(),
                     .has_grids = true,
                     .spelling = {"", {"<|vision_start|>" + pad + "<|vision_end|>", pad}, brackets}};
  const Patching& patching = vision.tower.patching;
  const std::int64_t token_bytes = 3 * patching.token_side() * patching.token_side() * (is_video ? patching.frames : 1);
  // A sample's last file may have lost nearly all its tokens.
  type.sample_bytes = [token_bytes](std::int64_t length) { return 2 * length * token_bytes; };
  type.fixed_bytes = decoder_library_bytes;
  type.processor_files = {processor_file(false), processor_file(true), joint_processor_file};
  type.make_loader = [=](const fs::path& folder, const DataConfig& data) -> SideInputLoader {
    if (data.template_kwargs.contains("add_vision_id"))
      throw bad_input(
          "data.template_kwargs has add_vision_id, but keel numbers no pictures. Write that into the prompts.");
    const HfConfig processor = read_qwen_processor(folder, vision.version, is_video, data);
    const QwenPreprocessing preprocessing(processor, vision, is_video, data);
    refuse_unread_changes(processor);
    const auto load = [preprocessing,
                       has_brackets = std::max(brackets.first, brackets.second) < vocabulary](const std::string& path) {
      return has_brackets
                 ? preprocessing.load(path)
                 : LoadedInput{.fault = "needs a vision_start_token_id and a vision_end_token_id in the vocabulary"};
    };
    return {load, fmt::format("{} {} {}", preprocessing.fingerprint(), brackets.first, brackets.second)};
  };
  type.export_files = [vision, is_video](const fs::path& folder, const DataConfig& data,
                                         const Tokenizer* /*tokenizer*/) {
    const Json settings =
        exported_processor(read_qwen_processor(folder, vision.version, is_video, data), vision, is_video);
    return std::map<std::string, std::string>{{processor_file(is_video), settings.dump(2) + "\n"}};
  };
  return type;
}

}  // namespace

std::vector<std::shared_ptr<const SideInputType>> declare_qwen_inputs(const HfConfig& config, const QwenVision& vision,
                                                                      std::int64_t vocabulary) {
  std::vector<std::shared_ptr<const SideInputType>> types;
  types.reserve(vision.block.modalities.size());
  for (const std::string& modality : vision.block.modalities)
    types.push_back(std::make_shared<const SideInputType>(declare_qwen_input(config, vision, vocabulary, modality)));
  return types;
}

}  // namespace keel
