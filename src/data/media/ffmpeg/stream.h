#pragma once

extern "C" {
#include <libavcodec/avcodec.h>
#include <libavformat/avformat.h>
}

#include <functional>
#include <limits>
#include <memory>
#include <stdexcept>

#include "data/media/decoder.h"

namespace keel::ffmpeg {

/// What is wrong with a file, as a phrase that follows its name.
struct Fault : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// Frees an object through FFmpeg's function for it.
template <auto release>
struct Release {
  template <typename Object>
  void operator()(Object* object) const {
    release(&object);
  }
};

using Frame = std::unique_ptr<AVFrame, Release<av_frame_free>>;

/// The pictures of one local file. It opens no other file, whatever this one refers to.
class Stream {
 public:
  explicit Stream(const DecodeRequest& request);

  /// In frames a second, once all packets are read: as the header says, or else their times, or else 0.
  double frame_rate() const;
  /// Null at the end. The packet lasts until the next call.
  const AVPacket* next_packet();
  /// Decodes the packet and hands on the frames that are ready. Null drains the decoder, which then starts afresh.
  void decode(const AVPacket* packet, const std::function<void(const AVFrame&)>& take);

 private:
  void open_decoder();
  bool ends_early() const;
  void require_sane_size(std::int64_t width, std::int64_t height) const;

  const DecodeRequest& request_;
  std::unique_ptr<AVIOContext, Release<avio_closep>> file_;
  std::unique_ptr<AVFormatContext, Release<avformat_close_input>> container_;
  const AVStream* stream_ = nullptr;
  double seconds_read_ = 0;
  // Of the pictures' packets so far, in the stream's unit of time.
  std::int64_t timed_packets_ = 0;
  double first_time_ = std::numeric_limits<double>::infinity();
  double last_time_ = -first_time_;
  std::unique_ptr<AVCodecContext, Release<avcodec_free_context>> decoder_;
  std::unique_ptr<AVPacket, Release<av_packet_free>> packet_{av_packet_alloc()};
  Frame frame_{av_frame_alloc()};
};

}  // namespace keel::ffmpeg
