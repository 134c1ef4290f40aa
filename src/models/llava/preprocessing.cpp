#include "models/llava/preprocessing.h"

#include <nlohmann/json.hpp>

#include "nn/architecture/config_json.h"

namespace keel {
namespace {

constexpr std::array clip_mean{0.48145466, 0.4578275, 0.40821073};
constexpr std::array clip_deviation{0.26862954, 0.26130258, 0.27577711};
// Pillow's numbers for its filters.
constexpr std::int64_t bilinear = 2;
constexpr std::int64_t bicubic = 3;

bool is_number(const HfConfig& config, const char* field) { return json_of(config).value(field, Json()).is_number(); }

void read_sizes(const HfConfig& processor, PixelFormat& format) {
  if (!processor.flag("do_resize", true)) {
    format.shortest_edge = 0;
  } else if (is_number(processor, "size")) {
    format.shortest_edge = processor.size("size");
  } else if (processor.has("size")) {
    const HfConfig size = processor.object("size");
    size.refuse_if_set("longest_edge", "keel resizes by the shortest edge or to a given size. Remove it.");
    format.shortest_edge = size.has("shortest_edge") ? size.size("shortest_edge") : 0;
    if (format.shortest_edge == 0) {
      format.width = size.size("width");
      format.height = size.size("height");
    }
  }
  const std::string reason = fmt::format("the tower takes {0} x {0} pixels. Make them agree.", format.side);
  if (!processor.flag("do_center_crop", true)) {
    const bool is_square = format.padding && format.shortest_edge == format.side;
    if (!is_square && (format.width != format.side || format.height != format.side))
      throw processor.refuse("size", reason);
  } else if (processor.has("crop_size")) {
    for (const char* edge : {"width", "height"}) {
      const std::int64_t length =
          is_number(processor, "crop_size") ? processor.size("crop_size") : processor.object("crop_size").size(edge);
      if (length != format.side) throw processor.refuse("crop_size", reason);
    }
  }
}

void read_colours(const HfConfig& processor, PixelFormat& format) {
  const std::vector<double> mean = processor.numbers("image_mean", {clip_mean.begin(), clip_mean.end()});
  const std::vector<double> deviation = processor.numbers("image_std", {clip_deviation.begin(), clip_deviation.end()});
  if (std::ranges::min(deviation) <= 0) throw processor.refuse("image_std", "it must be above 0.");
  const double factor = processor.flag("do_rescale", true) ? processor.positive("rescale_factor", 1.0 / 255) : 1;
  const bool normalises = processor.flag("do_normalize", true);
  if (processor.flag("do_pad", false)) format.padding.emplace();
  for (std::size_t channel = 0; channel < mean.size(); ++channel) {
    format.normalisation.scale[channel] = static_cast<float>(normalises ? factor / deviation[channel] : factor);
    format.normalisation.offset[channel] = static_cast<float>(normalises ? -mean[channel] / deviation[channel] : 0);
    if (format.padding)
      (*format.padding)[channel] = static_cast<std::uint8_t>(std::clamp(mean[channel], 0.0, 1.0) * 255);
  }
}

}  // namespace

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

PixelFormat read_pixel_format(const std::optional<HfConfig>& processor, PixelFormat format) {
  const HfConfig config = processor ? *processor : HfConfig::of_section("model.config", {{"do_resize", "true"}});
  format.shortest_edge = format.side;
  read_colours(config, format);
  read_sizes(config, format);
  const std::int64_t filter = config.integer("resample", 0, bicubic);
  if (filter != bilinear && filter != bicubic)
    throw config.refuse("resample", "keel has only 2, bilinear, and 3, bicubic.");
  format.resampling = filter == bilinear ? Resampling::bilinear : Resampling::bicubic;
  return format;
}

}  // namespace keel
