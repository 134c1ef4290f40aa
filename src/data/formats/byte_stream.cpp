#include "data/formats/byte_stream.h"

#include <zlib.h>
#include <zstd.h>

#include <algorithm>

#include "base/error.h"

namespace keel {
namespace {

constexpr std::size_t packed_bytes = 64 << 10;
constexpr int gzip_window_bits = 16 + MAX_WBITS;
constexpr int zstd_window_bits = 31;

void end_inflater(z_stream* inflater) {
  inflateEnd(inflater);
  delete inflater;
}

}  // namespace

ByteStream::ByteStream(const fs::path& path)
    : file_(File::open(path)), size_(file_.size()), inflater_(nullptr, end_inflater), zstd_(nullptr, ZSTD_freeDCtx) {
  std::string head(std::min<std::int64_t>(size_, 4), '\0');
  file_.read_at(0, head.data(), std::ssize(head));
  // pzstd starts with a frame that is skipped.
  if (head == "\x28\xB5\x2F\xFD" || head == "\x50\x2A\x4D\x18") {
    zstd_.reset(ZSTD_createDCtx());
    if (!zstd_) throw failure("there is not enough memory to unpack {}.", path.string());
    // Large corpora are often packed with --long=31.
    ZSTD_DCtx_setParameter(zstd_.get(), ZSTD_d_windowLogMax, zstd_window_bits);
    packed_.resize(packed_bytes);
  }
  if (!head.starts_with("\x1F\x8B")) return;
  inflater_.reset(new z_stream{});
  if (inflateInit2(inflater_.get(), gzip_window_bits) != Z_OK)
    throw failure("there is not enough memory to unpack {}.", path.string());
  packed_.resize(packed_bytes);
}

bool ByteStream::append_to(std::string& bytes, std::size_t count) {
  const std::size_t from = bytes.size();
  bytes.resize(from + count);
  char* into = bytes.data() + from;
  const std::size_t read = zstd_       ? read_zstd(into, count)
                           : inflater_ ? read_gzip(into, count)
                                       : read_stored(into, count);
  bytes.resize(from + read);
  return read == count;
}

std::size_t ByteStream::read_stored(char* into, std::size_t count) {
  const std::int64_t bytes = std::min(static_cast<std::int64_t>(count), size_ - offset_);
  file_.read_at(offset_, into, bytes);
  offset_ += bytes;
  return bytes;
}

std::size_t ByteStream::read_zstd(char* into, std::size_t count) {
  ZSTD_outBuffer output{.dst = into, .size = count, .pos = 0};
  while (output.pos < count) {
    if (unread_.empty()) unread_ = {packed_.data(), read_stored(packed_.data(), packed_.size())};
    if (unread_.empty() && !in_member_) break;
    ZSTD_inBuffer input{.src = unread_.data(), .size = unread_.size(), .pos = 0};
    const std::size_t before = output.pos;
    const std::size_t result = ZSTD_decompressStream(zstd_.get(), &output, &input);
    if (ZSTD_isError(result) != 0) {
      throw bad_input("{} is a damaged Zstandard file: {}. Copy or download it again.", path().string(),
                      ZSTD_getErrorName(result));
    }
    in_member_ = result != 0;
    if (in_member_ && unread_.empty() && output.pos == before)
      throw bad_input("{} is truncated: its Zstandard data stops short. Copy or download it again.", path().string());
    unread_.remove_prefix(input.pos);
  }
  return output.pos;
}

std::size_t ByteStream::read_gzip(char* into, std::size_t count) {
  z_stream& stream = *inflater_;
  stream.next_out = reinterpret_cast<Bytef*>(into);
  stream.avail_out = count;
  while (stream.avail_out > 0) {
    if (stream.avail_in == 0) {
      stream.next_in = reinterpret_cast<Bytef*>(packed_.data());
      stream.avail_in = read_stored(packed_.data(), packed_.size());
    }
    if (!in_member_ && stream.avail_in == 0) break;
    if (!in_member_ && *stream.next_in == 0) {  // Padding, which gzip allows.
      ++stream.next_in;
      --stream.avail_in;
      continue;
    }
    const int result = inflate(&stream, Z_NO_FLUSH);
    in_member_ = result != Z_STREAM_END;
    if (result == Z_STREAM_END) {
      inflateReset(&stream);
    } else if (result == Z_BUF_ERROR) {
      throw bad_input("{} is truncated: its gzip data stops short. Copy or download it again.", path().string());
    } else if (result != Z_OK) {
      throw bad_input("{} is a damaged gzip file: {}. Copy or download it again.", path().string(),
                      stream.msg != nullptr ? stream.msg : zError(result));
    }
  }
  return count - stream.avail_out;
}

}  // namespace keel
