#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <map>

#include "base/files.h"

namespace keel {

/// Host tensors whose memory is a nameless file, which vanishes with the process however it ends. The operating
/// system reads and writes the pages, and caches them while it has room.
class OffloadFile {
 public:
  explicit OffloadFile(const fs::path& folder);
  OffloadFile(const OffloadFile&) = delete;
  OffloadFile& operator=(const OffloadFile&) = delete;
  ~OffloadFile();

  /// A flat tensor, valid while this object lives. Its disk space is claimed at once.
  at::Tensor zeros(std::int64_t count, at::ScalarType dtype);
  /// Drops a contiguous tensor's pages from the process, if they are this file's. The values stay.
  void evict(const at::Tensor& tensor) const;

 private:
  fs::path folder_;
  int descriptor_;
  std::int64_t size_ = 0;
  std::map<char*, std::int64_t> mappings_;  // address to size
};

}  // namespace keel
