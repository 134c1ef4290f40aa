#include "models/vision/llava/preprocessing.h"

#include <nlohmann/json.hpp>

#include "nn/architecture/config_json.h"

namespace keel {
namespace {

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

}  // namespace

PixelFormat read_pixel_format(const HfConfig& processor, PixelFormat format) {
  format.shortest_edge = format.side;
  format.normalisation = read_normalisation(processor, clip_colours);
  if (processor.flag("do_pad", false)) {
    const std::vector<double> mean =
        processor.numbers("image_mean", {clip_colours.mean.begin(), clip_colours.mean.end()});
    std::ranges::transform(mean, format.padding.emplace().begin(),
                           [](double share) { return static_cast<std::uint8_t>(std::clamp(share, 0.0, 1.0) * 255); });
  }
  read_sizes(processor, format);
  format.resampling = read_resampling(processor);
  return format;
}

}  // namespace keel
