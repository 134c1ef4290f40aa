#include "data/media/ffmpeg/stream.h"

#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace keel::ffmpeg {
namespace {

// Playlists and the like, which would have FFmpeg open other files or addresses, are left out.
constexpr const char* image_formats = "png_pipe,apng,jpeg_pipe,mjpeg,webp_pipe,bmp_pipe,gif,gif_pipe";
constexpr const char* video_formats = "mov,matroska,avi,gif,apng,mpeg,mpegts,flv,ogg,asf,yuv4mpegpipe";

std::int64_t big_endian(std::span<const std::uint8_t> bytes) {
  std::int64_t number = 0;
  for (const std::uint8_t byte : bytes) number = number << 8 | byte;
  return number;
}

/// FFmpeg learns the size of a PNG or a JPEG only in decoding it. Zeros if it is not found.
std::pair<std::int64_t, std::int64_t> declared_size(AVCodecID codec, std::span<const std::uint8_t> bytes) {
  if (codec == AV_CODEC_ID_PNG && bytes.size() >= 24 && bytes[0] == 0x89)
    return {big_endian(bytes.subspan(16, 4)), big_endian(bytes.subspan(20, 4))};
  for (std::size_t at = 2; codec == AV_CODEC_ID_MJPEG && at + 9 <= bytes.size() && bytes[at] == 0xFF;) {
    const bool starts_frame = bytes[at + 1] >= 0xC0 && bytes[at + 1] <= 0xC3;
    if (starts_frame) return {big_endian(bytes.subspan(at + 7, 2)), big_endian(bytes.subspan(at + 5, 2))};
    at += 2 + big_endian(bytes.subspan(at + 2, 2));
  }
  return {0, 0};
}

}  // namespace

Stream::Stream(const DecodeRequest& request) : request_(request) {
  AVIOContext* file = nullptr;
  if (avio_open(&file, ("file:" + request.path).c_str(), AVIO_FLAG_READ) < 0) throw Fault("cannot be opened");
  file_.reset(file);
  AVFormatContext* container = avformat_alloc_context();
  container->pb = file;
  container->format_whitelist = av_strdup(request.is_video ? video_formats : image_formats);
  container->protocol_whitelist = av_strdup("none");
  // With no name, the format is told from the contents.
  if (avformat_open_input(&container, "", nullptr, nullptr) < 0) {
    throw Fault(request.is_video ? "is cut short, or is no video of a kind that keel reads"
                                 : "is not a JPEG, PNG, still WebP, BMP or GIF image");
  }
  container_.reset(container);
}

double Stream::frame_rate() const {
  if (stream_->avg_frame_rate.num > 0 && stream_->avg_frame_rate.den > 0) return av_q2d(stream_->avg_frame_rate);
  const double seconds = (last_time_ - first_time_) * av_q2d(stream_->time_base);
  return seconds > 0 ? static_cast<double>(timed_packets_ - 1) / seconds : 0;
}

const AVPacket* Stream::next_packet() {
  for (;;) {
    av_packet_unref(packet_.get());
    const int status = av_read_frame(container_.get(), packet_.get());
    if (status == AVERROR_EOF && !ends_early()) return nullptr;
    if (status < 0) throw Fault("is damaged or cut short");
    // Some containers name their streams only as they come to them.
    const AVStream* stream = container_->streams[packet_->stream_index];
    if (packet_->pts != AV_NOPTS_VALUE) {
      const double end = static_cast<double>(packet_->pts) + static_cast<double>(packet_->duration);
      seconds_read_ = std::max(seconds_read_, end * av_q2d(stream->time_base));
    }
    if (stream_ == nullptr && stream->codecpar->codec_type == AVMEDIA_TYPE_VIDEO &&
        (stream->disposition & AV_DISPOSITION_ATTACHED_PIC) == 0) {
      stream_ = stream;
      require_sane_size(stream->codecpar->width, stream->codecpar->height);
    }
    if (stream != stream_) continue;
    if (const std::int64_t time = packet_->pts != AV_NOPTS_VALUE ? packet_->pts : packet_->dts;
        time != AV_NOPTS_VALUE) {
      first_time_ = std::min(first_time_, static_cast<double>(time));
      last_time_ = std::max(last_time_, static_cast<double>(time));
      ++timed_packets_;
    }
    return packet_.get();
  }
}

bool Stream::ends_early() const {
  // FFmpeg reads a Matroska file that is cut short without complaint, but its header has the duration.
  const bool has_duration = std::string_view(container_->iformat->name).starts_with("matroska");
  return has_duration && seconds_read_ + 0.05 < 0.9 * static_cast<double>(container_->duration) / AV_TIME_BASE;
}

void Stream::require_sane_size(std::int64_t width, std::int64_t height) const {
  if (height <= 0 || width <= request_.most_pixels / height) return;
  throw Fault("has " + std::to_string(width) + " x " + std::to_string(height) + " pixels, more than data.max_pixels");
}

void Stream::open_decoder() {
  const AVCodec* codec = avcodec_find_decoder(stream_->codecpar->codec_id);
  if (codec == nullptr) throw Fault("is in a codec that this FFmpeg lacks");
  decoder_.reset(avcodec_alloc_context3(codec));
  avcodec_parameters_to_context(decoder_.get(), stream_->codecpar);
  decoder_->thread_count = 1;
  decoder_->flags |= AV_CODEC_FLAG_BITEXACT;
  // A backstop for sizes that only the decoder sees. It counts rows as padded in memory.
  decoder_->max_pixels = std::min<std::int64_t>(2 * request_.most_pixels + (1 << 20), INT_MAX);
  // Left to itself, it would paint what is missing of an image grey.
  if (!request_.is_video) decoder_->err_recognition = AV_EF_EXPLODE | AV_EF_CRCCHECK;
  if (avcodec_open2(decoder_.get(), codec, nullptr) < 0) throw Fault("is damaged");
}

void Stream::decode(const AVPacket* packet, const std::function<void(const AVFrame&)>& take) {
  if (packet != nullptr) {
    const auto [width, height] =
        declared_size(stream_->codecpar->codec_id, {packet->data, packet->data + packet->size});
    require_sane_size(width, height);
    if (!decoder_) open_decoder();
  }
  if (!decoder_) return;
  int status = avcodec_send_packet(decoder_.get(), packet);
  while (status >= 0 && (status = avcodec_receive_frame(decoder_.get(), frame_.get())) >= 0) {
    require_sane_size(frame_->width, frame_->height);
    take(*frame_);
  }
  if (status != AVERROR(EAGAIN) && status != AVERROR_EOF) throw Fault("is damaged or cut short");
  if (packet == nullptr) avcodec_flush_buffers(decoder_.get());
}

}  // namespace keel::ffmpeg
