#pragma once

#include <ATen/core/Tensor.h>

#include <optional>
#include <string>
#include <vector>

#include "base/files.h"
#include "base/hash.h"
#include "nn/box.h"

namespace keel {

struct SafetensorsEntry {
  std::string name;
  std::string dtype;  ///< As the format spells it, such as "BF16".
  Shape shape;
  std::int64_t offset = 0;  ///< Of its data in the file.
};

/// Empty unless it is a floating-point type that keel reads.
std::optional<at::ScalarType> dtype_from_safetensors(const std::string& name);
/// The same for the types in which quantised weights and their scales are held: FP8, or else bytes.
std::optional<at::ScalarType> packed_dtype_from_safetensors(const std::string& name);
std::string safetensors_name(at::ScalarType dtype);

/// The file's tensors, after checking that it holds all of their data.
std::vector<SafetensorsEntry> read_safetensors_header(const fs::path& path);
std::vector<SafetensorsEntry> read_safetensors_header(const File& file);

/// What orders the entries of a header that can be searched.
std::string safetensors_sort_key(const std::string& name);
/// The entries whose names start with `prefix`, in a file that SafetensorsWriter wrote in the order of that key. It
/// bisects the header, and so reads little of it.
std::vector<SafetensorsEntry> search_safetensors_header(const File& file, const std::string& prefix);

/// Writes a file whose tensors arrive piece by piece, so that none need be in memory whole.
class SafetensorsWriter {
 public:
  /// The data must follow in the order of `entries`, whose offsets are not read. A `hasher` gets every byte.
  SafetensorsWriter(const fs::path& path, const std::vector<SafetensorsEntry>& entries, Hasher* hasher = nullptr);

  /// Adds the next elements, which are contiguous and on the host.
  void append(const at::Tensor& elements);
  /// Returns the file's size, once it is on the disk.
  std::int64_t finish();

 private:
  void write(std::string_view bytes);

  File file_;
  Hasher* hasher_;
  std::int64_t bytes_left_ = 0;
};

}  // namespace keel
