#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "model/box.h"

namespace keel {

struct SafetensorsEntry {
  std::string name;
  std::string dtype;  ///< As the format spells it, such as "BF16".
  Shape shape;
  std::int64_t offset = 0;  ///< Of its data in the file.
};

/// Empty unless it is a floating-point type that keel reads.
std::optional<at::ScalarType> dtype_from_safetensors(const std::string& name);
std::string safetensors_name(at::ScalarType dtype);

/// The file's tensors, after checking that it holds all of their data.
std::vector<SafetensorsEntry> read_safetensors_header(const fs::path& path);

/// Writes a file whose tensors arrive piece by piece, so that none need be in memory whole.
class SafetensorsWriter {
 public:
  /// The data must follow in the order of `entries`, whose offsets are not read.
  SafetensorsWriter(const fs::path& path, const std::vector<SafetensorsEntry>& entries);

  /// Adds the next elements, which may be on any device.
  void append(const at::Tensor& elements);
  /// Returns once the file is on the disk.
  void finish();

 private:
  File file_;
  std::int64_t bytes_left_ = 0;
};

}  // namespace keel
