#include "data/byte_stream.h"

#include <zlib.h>

#include <algorithm>

#include "base/error.h"

namespace keel {
namespace {

constexpr std::size_t packed_bytes = 64 << 10;
constexpr int gzip_window_bits = 16 + MAX_WBITS;

void end_inflater(z_stream* inflater) {
  inflateEnd(inflater);
  delete inflater;
}

}  // namespace

ByteStream::ByteStream(const fs::path& path)
    : file_(File::open(path)), size_(file_.size()), inflater_(nullptr, end_inflater) {
  std::string head(std::min<std::int64_t>(size_, 2), '\0');
  file_.read_at(0, head.data(), std::ssize(head));
  if (head != "\x1F\x8B") return;
  inflater_.reset(new z_stream{});
  if (inflateInit2(inflater_.get(), gzip_window_bits) != Z_OK)
    throw failure("there is not enough memory to unpack {}.", path.string());
  packed_.resize(packed_bytes);
}

bool ByteStream::append_to(std::string& bytes, std::size_t count) {
  const std::size_t from = bytes.size();
  bytes.resize(from + count);
  char* into = bytes.data() + from;
  const std::size_t read = is_gzip() ? read_unpacked(into, count) : read_stored(into, count);
  bytes.resize(from + read);
  return read == count;
}

std::size_t ByteStream::read_stored(char* into, std::size_t count) {
  const std::int64_t bytes = std::min(static_cast<std::int64_t>(count), size_ - offset_);
  file_.read_at(offset_, into, bytes);
  offset_ += bytes;
  return bytes;
}

std::size_t ByteStream::read_unpacked(char* into, std::size_t count) {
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
