#pragma once

#include <algorithm>
#include <string>

#include "base/error.h"
#include "base/files.h"
#include "base/numbers.h"

namespace keel::torch_file {

[[nodiscard]] inline Error damaged(const File& file, std::string_view fault) {
  return bad_input("{} is damaged: {}. Copy or download it again.", file.path().string(), fault);
}

[[nodiscard]] inline Error truncated(const File& file) {
  return bad_input("{} is truncated or damaged: a part of it is cut short. Copy or download it again.",
                   file.path().string());
}

/// Reads a stretch of a file in order, with one block in memory.
class ByteReader {
 public:
  ByteReader(const File& file, Range bytes) : file_(file), left_(bytes) {
    if (bytes.begin < 0 || bytes.begin > bytes.end || bytes.end > file.size()) throw truncated(file);
  }

  const File& file() const { return file_; }
  std::int64_t position() const { return left_.begin; }

  void skip(std::int64_t count) {
    if (count < 0 || count > left_.size()) throw truncated(file_);
    left_.begin += count;
  }

  std::string text(std::int64_t count) {
    const std::int64_t begin = left_.begin;
    skip(count);
    if (left_.begin > block_start_ + std::ssize(block_)) {
      block_start_ = begin;
      block_.resize(std::clamp<std::int64_t>(4096, count, left_.end - begin));
      file_.read_at(begin, block_.data(), std::ssize(block_));
    }
    return block_.substr(begin - block_start_, count);
  }

  /// Little-endian, and signed only if it has all 8 bytes.
  std::int64_t number(int bytes) {
    std::uint64_t value = 0;
    text(bytes).copy(reinterpret_cast<char*>(&value), sizeof value);
    return static_cast<std::int64_t>(value);
  }

 private:
  const File& file_;
  Range left_;
  std::string block_;
  std::int64_t block_start_ = left_.begin;
};

}  // namespace keel::torch_file
