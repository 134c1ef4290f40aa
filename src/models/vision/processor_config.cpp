#include "models/vision/processor_config.h"

#include <nlohmann/json.hpp>

#include "nn/architecture/config_json.h"

namespace keel {
namespace {

std::optional<HfConfig> find_processor(const fs::path& folder, bool is_video) {
  if (folder.empty()) return std::nullopt;
  if (const fs::path both = folder / joint_processor_file; fs::exists(both)) {
    const HfConfig config = HfConfig::read(both);
    const std::string field = is_video ? "video_processor" : "image_processor";
    if (config.has(field)) return config.object(field);
  }
  const fs::path own = folder / processor_file(is_video);
  if (fs::exists(own)) return HfConfig::read(own);
  return is_video ? find_processor(folder, /*is_video=*/false) : std::nullopt;
}

}  // namespace

HfConfig read_processor(const fs::path& folder, bool is_video, const DataConfig& data, std::string_view usual) {
  const std::optional<HfConfig> given = find_processor(folder, is_video);
  const ConfigFields& changes = is_video ? data.video_processor : data.image_processor;
  if (given && changes.empty()) return *given;
  Json json = given ? json_of(*given) : Json::parse(usual);
  std::set<std::string> changed;
  for (const auto& [name, text] : changes) {
    const std::size_t dot = name.find('.');
    const std::string field = name.substr(0, dot);
    const Json value = Json::parse(text);
    json.merge_patch({{field, dot == std::string::npos ? value : Json{{name.substr(dot + 1), value}}}});
    changed.insert(field);
  }
  const std::string setting = is_video ? "data.video_processor" : "data.image_processor";
  return changed_config(std::move(json), given ? given->source().file + " with " + setting : setting, changed);
}

void refuse_unread_changes(const HfConfig& processor) {
  const std::vector<std::string> unread = processor.unread_changes();
  if (!unread.empty()) throw processor.refuse(unread.front(), "it has no effect on this model's processor. Remove it.");
}

Normalisation read_normalisation(const HfConfig& processor, const Colours& defaults) {
  const std::vector<double> mean = processor.numbers("image_mean", {defaults.mean.begin(), defaults.mean.end()});
  const std::vector<double> deviation =
      processor.numbers("image_std", {defaults.deviation.begin(), defaults.deviation.end()});
  if (std::ranges::min(deviation) <= 0) throw processor.refuse("image_std", "it must be above 0.");
  const double factor = processor.flag("do_rescale", true) ? processor.positive("rescale_factor", 1.0 / 255) : 1;
  const bool normalises = processor.flag("do_normalize", true);
  Normalisation normalisation;
  for (std::size_t channel = 0; channel < mean.size(); ++channel) {
    normalisation.scale[channel] = static_cast<float>(normalises ? factor / deviation[channel] : factor);
    normalisation.offset[channel] = static_cast<float>(normalises ? -mean[channel] / deviation[channel] : 0);
  }
  return normalisation;
}

Resampling read_resampling(const HfConfig& processor) {
  // Pillow's numbers for its filters.
  constexpr std::int64_t bilinear = 2;
  constexpr std::int64_t bicubic = 3;
  const std::int64_t filter = processor.integer("resample", 0, bicubic);
  if (filter != bilinear && filter != bicubic)
    throw processor.refuse("resample", "keel has only 2, bilinear, and 3, bicubic.");
  return filter == bilinear ? Resampling::bilinear : Resampling::bicubic;
}

}  // namespace keel
