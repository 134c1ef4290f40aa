#pragma once

#include <algorithm>
#include <functional>

#include "base/files.h"

namespace keel {

constexpr std::int64_t file_block_bytes = 256 << 10;

/// Visits the whole file in order, with one block in memory.
inline void read_in_blocks(const File& file, const std::function<void(std::string_view)>& visit) {
  const std::int64_t size = file.size();
  std::string bytes;
  for (std::int64_t offset = 0; offset < size; offset += std::ssize(bytes)) {
    bytes.resize(std::min(file_block_bytes, size - offset));
    file.read_at(offset, bytes.data(), std::ssize(bytes));
    visit(bytes);
  }
}

}  // namespace keel
