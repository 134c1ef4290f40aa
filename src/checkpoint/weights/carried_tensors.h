#pragma once

#include <map>
#include <memory>
#include <optional>

#include "checkpoint/checkpoint.h"
#include "checkpoint/formats/safetensors.h"

namespace keel {

/// Among a checkpoint's model files.
constexpr const char* carried_file_name = "keel_carried.safetensors";

/// Tensors of a model's files that keel does not run, such as another tower's. They go from file to file, through each
/// checkpoint to the export, and never into a device's memory. Their files stay open, and so may be removed meanwhile.
class CarriedTensors {
 public:
  CarriedTensors() = default;
  explicit CarriedTensors(std::map<std::string, StoredBox> tensors);
  explicit CarriedTensors(const Checkpoint& checkpoint);

  /// They keep their type, or if they were quantised take bf16.
  std::vector<SafetensorsEntry> entries() const;
  std::int64_t bytes() const;
  void append(const std::string& name, SafetensorsWriter& writer) const;
  /// Writes a checkpoint's file into that folder, unless there are none.
  std::optional<FileDigest> save(const fs::path& folder) const;

 private:
  std::map<std::string, StoredBox> tensors_;
  std::map<fs::path, std::shared_ptr<const File>> files_;
};

}  // namespace keel
