#pragma once

#include <ATen/core/Tensor.h>

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "base/files.h"
#include "model/box.h"

namespace keel {

/// A box of a logical tensor, as it lies in a file.
struct StoredBox {
  std::shared_ptr<const fs::path> file;
  std::int64_t offset = 0;
  at::ScalarType dtype = at::kFloat;
  Box box;
  Shape strides;  ///< In elements. Empty if it is contiguous.

  /// Copies what it has of `wanted` to `into`, which is shaped like that, and may be of any dtype and on any device.
  void read_overlap(const Box& wanted, const at::Tensor& into) const;
};

/// Logical tensors on disk, each in one or more boxes that do not overlap. Any box of them can be read, whatever
/// the layout that wrote them. Files are read, not mapped, so their pages never count as the process's memory.
class StoredTensors {
 public:
  void add(const std::string& name, StoredBox stored) { boxes_[name].push_back(std::move(stored)); }

  /// Fills `into`, which is shaped like `box`.
  void read(const std::string& name, const Box& box, const at::Tensor& into) const;

 private:
  std::map<std::string, std::vector<StoredBox>> boxes_;
};

}  // namespace keel
