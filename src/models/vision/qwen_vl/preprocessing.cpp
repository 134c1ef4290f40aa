#include "models/vision/qwen_vl/preprocessing.h"

#include <cmath>

#include "base/text.h"
#include "data/media/pixels.h"
#include "data/media/resampling.h"

namespace keel {
namespace {

/// What is wrong with a file, as a phrase that follows its name.
struct UnusableFile : std::runtime_error {
  using std::runtime_error::runtime_error;
};

constexpr Colours halves{{0.5, 0.5, 0.5}, {0.5, 0.5, 0.5}};
constexpr double assumed_frame_rate = 24;
constexpr double most_aspect_ratio = 200;
/// No prompt is so long, and its pixels would not fit in memory.
constexpr std::int64_t most_tokens_of_a_file = 1 << 20;

/// A tie goes to the even multiple, as in Python.
double nearest_multiple(double value, double unit) { return std::nearbyint(value / unit) * unit; }

}  // namespace

std::pair<std::int64_t, std::int64_t> read_areas(const HfConfig& processor, QwenVersion version, bool is_video) {
  const bool is_qwen3_video = is_video && version == QwenVersion::three;
  const std::int64_t unit = is_qwen3_video ? 32 * 32 : 28 * 28;
  const HfConfig size = processor.with_defaults(R"({"size": {}})").object("size");
  const std::pair areas{size.size("shortest_edge", (is_video ? 128 : 4) * unit),
                        size.size("longest_edge", (is_video ? 768 : 1280) * unit)};
  if (is_qwen3_video) return areas;
  return {processor.size("min_pixels", areas.first), processor.size("max_pixels", areas.second)};
}

QwenPreprocessing::QwenPreprocessing(const HfConfig& processor, const QwenVision& vision, bool is_video,
                                     const DataConfig& data)
    : version_(vision.version),
      patching_(vision.tower.patching),
      positions_per_second_(vision.positions_per_second),
      is_video_(is_video),
      most_decoded_pixels_(data.max_pixels),
      most_tokens_(data.seq_length),
      normalisation_(read_normalisation(processor, is_qwen3_video() ? halves : clip_colours)),
      resampling_(read_resampling(processor)),
      resizes_(processor.flag("do_resize", true)) {
  for (const auto& [field, own] : {std::pair{"patch_size", patching_.patch},
                                   {"temporal_patch_size", patching_.frames},
                                   {"merge_size", patching_.merge}}) {
    if (processor.size(field, own) != own)
      throw processor.refuse(field, fmt::format("the tower's is {}. Make them agree.", own));
  }
  std::tie(least_pixels_, most_pixels_) = read_areas(processor, version_, is_video);
  if (is_video) read_frame_choice(processor);
  fingerprint_ = fmt::format("{} {} {} {} {} {} {} {} {}", processor.fingerprint(), patching_.token_side(),
                             patching_.frames, positions_per_second_, is_qwen3_video(), most_decoded_pixels_,
                             most_tokens_.value_or(0), least_pixels_, most_pixels_);
}

void QwenPreprocessing::read_frame_choice(const HfConfig& processor) {
  if (processor.flag("cap_pixels_per_frame", false))
    token_cap_ = processor.size("max_video_tokens", is_qwen3_video() ? 768 : 128000);
  samples_frames_ = processor.flag("do_sample_frames", is_qwen3_video());
  if (!samples_frames_) return;
  if (processor.has("num_frames")) frame_count_ = processor.size("num_frames");
  if (processor.has("fps") || (is_qwen3_video() && !frame_count_)) frame_rate_ = processor.positive("fps", 2);
  if (frame_count_ && frame_rate_) throw processor.refuse("num_frames", "`fps` is set too. Set one of them to null.");
  if (frame_count_ > 1 << 16) throw processor.refuse("num_frames", "keel takes at most 65,536.");
  least_frames_ = processor.size("min_frames", 4);
  most_frames_ = processor.size("max_frames", 768);
}

std::vector<std::int64_t> QwenPreprocessing::choose_frames(std::int64_t count, double rate) const {
  const auto all = static_cast<double>(count);
  const auto span = static_cast<double>(patching_.frames);
  double wanted = frame_count_ ? static_cast<double>(*frame_count_) : all;
  if (frame_rate_) {
    wanted = std::max(std::floor(all / rate * *frame_rate_), static_cast<double>(least_frames_));
    wanted = std::min({wanted, static_cast<double>(most_frames_), all});
  }
  if (samples_frames_ && !is_qwen3_video()) {
    if (frame_count_) wanted = nearest_multiple(wanted, span);
    if (frame_rate_) wanted = std::floor(wanted / span) * span;
    if (wanted > all || wanted < 1) throw UnusableFile("has too few frames for the video processor");
  }
  if (is_qwen3_video() && wanted < span) throw UnusableFile("has too few frames for the video processor");
  std::vector<std::int64_t> chosen(static_cast<std::size_t>(wanted));
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    const auto place = static_cast<double>(i);
    // Qwen2.5-VL's processor rounds down in fp32.
    const double frame = is_qwen3_video() ? std::nearbyint(place * ((all - 1) / std::max(wanted - 1, 1.0)))
                                          : static_cast<float>(place * (all / wanted));
    chosen[i] = std::min(static_cast<std::int64_t>(frame), count - 1);
  }
  return chosen;
}

std::int64_t QwenPreprocessing::most_pixels_for(std::int64_t frames) const {
  if (!token_cap_) return most_pixels_;
  const double cap = static_cast<double>(*token_cap_) * std::pow(patching_.token_side(), 2);
  const auto floor = static_cast<std::int64_t>(static_cast<double>(least_pixels_) * 1.05);
  if (is_qwen3_video())
    return frames * std::max(std::min(static_cast<std::int64_t>(cap), most_pixels_ / frames), floor);
  return std::max(std::min(most_pixels_, static_cast<std::int64_t>(cap * 0.9) * patching_.frames / frames), floor);
}

PictureSize QwenPreprocessing::size_for(PictureSize given, std::int64_t frames) const {
  const auto unit = static_cast<double>(patching_.token_side());
  if (!resizes_) {
    if (given.width % patching_.token_side() == 0 && given.height % patching_.token_side() == 0) return given;
    throw UnusableFile(fmt::format("has a side that is no multiple of {} pixels, and `do_resize` is false", unit));
  }
  auto width = static_cast<double>(given.width);
  auto height = static_cast<double>(given.height);
  if (const double shorter = std::min(width, height); is_qwen3_video() && shorter < unit) {
    width = std::floor(width * (unit / shorter));
    height = std::floor(height * (unit / shorter));
  }
  if (std::max(width, height) / std::min(width, height) > most_aspect_ratio)
    throw UnusableFile(fmt::format("has one side over {} times as long as the other", most_aspect_ratio));

  const double counted_frames = is_qwen3_video() ? static_cast<double>(frames) : 1;
  const double rounded_frames =
      is_qwen3_video() ? nearest_multiple(counted_frames, static_cast<double>(patching_.frames)) : 1;
  const double rounded_pixels = rounded_frames * nearest_multiple(height, unit) * nearest_multiple(width, unit);
  const double pixels = counted_frames * height * width;
  const auto most = static_cast<double>(most_pixels_for(frames));
  const auto least = static_cast<double>(least_pixels_);
  const auto resized = [&](double side) {
    const double tokens = rounded_pixels > most    ? std::max(1.0, std::floor(side / std::sqrt(pixels / most) / unit))
                          : rounded_pixels < least ? std::ceil(side * std::sqrt(least / pixels) / unit)
                                                   : std::nearbyint(side / unit);
    return static_cast<std::int64_t>(tokens * unit);
  };
  return {resized(width), resized(height)};
}

void QwenPreprocessing::lay_out(PictureSize size, const Timing& timing, LoadedInput& loaded) const {
  const std::int64_t taken = std::ssize(timing.taken);
  TokenGrid grid{.frames = divide_up(taken, patching_.frames),
                 .rows = size.height / patching_.token_side(),
                 .columns = size.width / patching_.token_side()};
  loaded.tokens = grid.size();
  if (const std::int64_t most = most_tokens_.value_or(most_tokens_of_a_file); loaded.tokens > most) {
    const char* remedy = !is_video_         ? "data.image_processor.max_pixels"
                         : is_qwen3_video() ? "data.video_processor.size.longest_edge"
                                            : "data.video_processor.fps and max_pixels";
    throw UnusableFile(fmt::format("gives {}, and a sample has room for {} (lower {})", counted(loaded.tokens, "token"),
                                   with_commas(most), remedy));
  }
  if (!is_qwen3_video()) {
    // transformers drops the fraction of a second.
    const double taken_per_second = static_cast<double>(taken) / static_cast<double>(timing.count) * timing.rate;
    const auto seconds = static_cast<float>(static_cast<double>(patching_.frames) / taken_per_second);
    if (is_video_) grid.time_step = positions_per_second_ * static_cast<std::int64_t>(seconds);
    loaded.grids = {grid};
    return;
  }
  const std::int64_t grids = std::exchange(grid.frames, 1);
  loaded.grids.assign(grids, grid);
  const auto time_of = [&](std::int64_t i) {
    return static_cast<double>(timing.taken[std::min(i, taken - 1)]) / timing.rate;
  };
  for (std::int64_t first = 0; first < taken; first += patching_.frames)
    loaded.captions.push_back(
        fmt::format("<{:.1f} seconds>", (time_of(first) + time_of(first + patching_.frames - 1)) / 2));
}

LoadedInput QwenPreprocessing::load(const std::string& path) const try {
  const auto pixels = std::make_shared<Pixels>();
  pixels->normalisation = normalisation_;
  LoadedInput loaded;
  Timing timing{.rate = assumed_frame_rate};
  std::optional<PictureSize> size;
  const auto choose = [&](std::int64_t count, double rate) {
    size.reset();
    timing = {.count = count, .rate = rate > 0 ? rate : assumed_frame_rate};
    return timing.taken = choose_frames(count, timing.rate);
  };
  const auto take = [&](std::int64_t frame, const PictureView& picture) {
    if (!size) {
      pixels->frames = std::ssize(timing.taken);
      size = size_for({picture.width, picture.height}, pixels->frames);
      lay_out(*size, timing, loaded = {.data = pixels});
      pixels->rgb.resize(pixels->frames * 3 * size->width * size->height);
      // The tower has a frame of the grid twice on the host, in fp32.
      loaded.working_bytes = bytes_to_decode(picture, is_video_) +
                             2 * std::int64_t{sizeof(float)} * 3 * patching_.frames * size->width * size->height;
    }
    const std::int64_t bytes = 3 * size->width * size->height;
    resize_picture(picture, *size, resampling_, std::span(pixels->rgb).subspan(frame * bytes, bytes));
  };
  const std::string fault = decode_medium({path, is_video_, choose, most_decoded_pixels_, take});
  return fault.empty() ? loaded : LoadedInput{.fault = fault};
} catch (const UnusableFile& cause) {
  return {.fault = cause.what()};
}

}  // namespace keel
