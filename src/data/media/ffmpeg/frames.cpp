// Picks a file's frames, and turns them into upright RGB.
#include "data/media/ffmpeg/stream.h"

extern "C" {
#include <libavutil/pixdesc.h>
#include <libswscale/swscale.h>
}

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace keel::ffmpeg {
namespace {

PictureView turned_upright(PictureView view, const AVFrame& frame) {
  const AVFrameSideData* side = av_frame_get_side_data(&frame, AV_FRAME_DATA_DISPLAYMATRIX);
  if (side == nullptr || side->size < 9 * sizeof(std::int32_t)) return view;
  // The point (x, y) is shown at (m[0] x + m[3] y, m[1] x + m[4] y).
  const auto* m = reinterpret_cast<const std::int32_t*>(side->data);
  const bool swaps = std::abs(std::int64_t{m[1]}) > std::abs(std::int64_t{m[0]});
  if (swaps) view = {view.first, view.height, view.width, view.step_down, view.step_right};
  if ((swaps ? m[3] : m[0]) < 0) {
    view.first += (view.width - 1) * view.step_right;
    view.step_right = -view.step_right;
  }
  if ((swaps ? m[1] : m[4]) < 0) {
    view.first += (view.height - 1) * view.step_down;
    view.step_down = -view.step_down;
  }
  return view;
}

Frame make_frame(int format, int width, int height) {
  Frame frame(av_frame_alloc());
  frame->format = format;
  frame->width = width;
  frame->height = height;
  if (av_frame_get_buffer(frame.get(), 0) < 0) throw Fault("has pixels that cannot be turned into RGB");
  return frame;
}

/// A copy whose sides are whole numbers of colour samples. swscale would otherwise shift the colours by up to a pixel.
Frame in_whole_samples(const AVFrame& frame) {
  const AVPixFmtDescriptor* format = av_pix_fmt_desc_get(static_cast<AVPixelFormat>(frame.format));
  const int width = FFALIGN(frame.width, 1 << format->log2_chroma_w);
  const int height = FFALIGN(frame.height, 1 << format->log2_chroma_h);
  if (width == frame.width && height == frame.height) return Frame(av_frame_clone(&frame));
  Frame padded = make_frame(frame.format, width, height);
  av_frame_copy(padded.get(), &frame);
  return padded;
}

void hand_over(const AVFrame& frame, const std::vector<std::int64_t>& places, const DecodeRequest& request) {
  const Frame source = in_whole_samples(frame);
  const Frame rgb = make_frame(AV_PIX_FMT_RGB24, source->width, source->height);
  const std::unique_ptr<SwsContext, decltype(&sws_freeContext)> converter(
      sws_getContext(rgb->width, rgb->height, static_cast<AVPixelFormat>(frame.format), rgb->width, rgb->height,
                     AV_PIX_FMT_RGB24, SWS_BILINEAR | SWS_ACCURATE_RND | SWS_FULL_CHR_H_INT | SWS_BITEXACT, nullptr,
                     nullptr, nullptr),
      &sws_freeContext);
  if (!converter) throw Fault("has pixels that cannot be turned into RGB");
  const int* coefficients = sws_getCoefficients(frame.colorspace);
  constexpr int unchanged = 1 << 16;
  sws_setColorspaceDetails(converter.get(), coefficients, frame.color_range == AVCOL_RANGE_JPEG ? 1 : 0, coefficients,
                           1, 0, unchanged, unchanged);
  sws_scale(converter.get(), source->data, source->linesize, 0, source->height, rgb->data, rgb->linesize);
  const PictureView view = turned_upright({rgb->data[0], frame.width, frame.height, 3, rgb->linesize[0]}, frame);
  for (const std::int64_t place : places) request.take(place, view);
}

/// For each of a video's frames that is wanted, its places in the result.
std::map<std::int64_t, std::vector<std::int64_t>> places_of(std::int64_t frames, double rate,
                                                            const DecodeRequest& request) {
  if (frames == 0) throw Fault("holds no picture");
  std::map<std::int64_t, std::vector<std::int64_t>> places;
  for (std::int64_t i = 0; const std::int64_t frame : request.choose(frames, rate)) places[frame].push_back(i++);
  return places;
}

void decode_image(const DecodeRequest& request) {
  Stream stream(request);
  bool is_taken = false;
  const auto take = [&](const AVFrame& frame) {
    if (!std::exchange(is_taken, true)) hand_over(frame, {0}, request);
  };
  stream.decode(stream.next_packet(), take);
  stream.decode(nullptr, take);
  if (!is_taken) throw Fault("holds no picture");
}

struct PacketMark {
  std::int64_t time;
  bool is_key;
  bool is_shown;
};

std::vector<PacketMark> list_packets(Stream& stream) {
  std::vector<PacketMark> marks;
  while (const AVPacket* packet = stream.next_packet()) {
    if ((packet->flags & AV_PKT_FLAG_CORRUPT) != 0) throw Fault("is damaged or cut short");
    marks.push_back({packet->pts, (packet->flags & AV_PKT_FLAG_KEY) != 0, (packet->flags & AV_PKT_FLAG_DISCARD) == 0});
  }
  if (marks.empty()) throw Fault("holds no picture");
  return marks;
}

/// Decodes only from the key frame before each wanted frame. False if the file's times do not allow that.
bool decode_wanted_runs(const DecodeRequest& request, const std::vector<PacketMark>& marks, double rate) {
  std::map<std::int64_t, std::size_t> packet_at;
  for (std::size_t i = 0; i < marks.size(); ++i) {
    if (marks[i].time == AV_NOPTS_VALUE || (marks[i].is_shown && !packet_at.emplace(marks[i].time, i).second))
      return false;
  }
  std::map<std::int64_t, std::vector<std::int64_t>> due;  // by time
  std::vector<bool> is_needed(marks.size());
  const std::vector<std::pair<std::int64_t, std::size_t>> shown(packet_at.begin(), packet_at.end());
  Stream stream(request);
  for (const auto& [frame, places] : places_of(std::ssize(shown), rate, request)) {
    const auto [time, packet] = shown[frame];
    due[time] = places;
    // A frame that is shown before its key frame leans on the key frame before that.
    for (std::size_t i = packet + 1; i-- > 0;) {
      is_needed[i] = true;
      if (marks[i].is_key && marks[i].time <= time) break;
    }
  }
  const auto take = [&](const AVFrame& frame) {
    if (const auto entry = due.extract(frame.pts)) hand_over(frame, entry.mapped(), request);
  };
  for (std::size_t i = 0; i < marks.size() && !due.empty(); ++i) {
    const AVPacket* packet = stream.next_packet();
    if (is_needed[i]) stream.decode(packet, take);
    if (is_needed[i] && (i + 1 == marks.size() || !is_needed[i + 1])) stream.decode(nullptr, take);
  }
  return due.empty();
}

/// Takes the video to have `frames` frames, and returns how many it has.
std::int64_t decode_all(const DecodeRequest& request, std::int64_t frames, double rate) {
  Stream stream(request);
  const auto places = places_of(frames, rate, request);
  std::int64_t seen = 0;
  const auto take = [&](const AVFrame& frame) {
    if (const auto wanted = places.find(seen++); wanted != places.end()) hand_over(frame, wanted->second, request);
  };
  while (const AVPacket* packet = stream.next_packet()) stream.decode(packet, take);
  stream.decode(nullptr, take);
  return seen;
}

void decode_video(const DecodeRequest& request) {
  Stream listed(request);
  const std::vector<PacketMark> marks = list_packets(listed);
  const double rate = listed.frame_rate();
  try {
    if (decode_wanted_runs(request, marks, rate)) return;
  } catch (const Fault&) {  // NOLINT(bugprone-empty-catch): a true fault shows again below
  }
  const std::int64_t frames = decode_all(request, std::ssize(marks), rate);
  if (frames != std::ssize(marks)) decode_all(request, frames, rate);
}

}  // namespace
}  // namespace keel::ffmpeg

void keel::keel_decode_medium_v2(const DecodeRequest& request, std::string& fault) try {
  av_log_set_level(AV_LOG_QUIET);
  request.is_video ? ffmpeg::decode_video(request) : ffmpeg::decode_image(request);
} catch (const ffmpeg::Fault& cause) {
  fault = cause.what();
}
