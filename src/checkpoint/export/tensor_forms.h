#pragma once

#include "checkpoint/adapters.h"
#include "checkpoint/formats/safetensors.h"

// Where an export's tensors differ from a checkpoint's: in their type, and in holding all of a layer's experts.
namespace keel {

constexpr const char* tensor_forms_name = "keel_tensors.json";

/// Adds the record that says so, if any do.
void record_tensor_forms(ModelFiles& files, const Architecture& architecture, const Model& model);

struct ExportedTensor {
  SafetensorsEntry entry;
  /// The names of the merged model's tensors that it holds: its own, or each expert's projections in turn.
  std::vector<std::string> parts;
  /// If above 0, so many parts at a time have their outputs along the last dimension: side by side, or taking turns.
  std::int64_t transposed = 0;
  bool is_interleaved = false;

  std::int64_t bytes() const;
};

std::vector<ExportedTensor> list_exported_tensors(const Checkpoint& checkpoint, const TensorSources& sources,
                                                  at::ScalarType dtype);

/// Writes a tensor from its parts' rows, which come in order. Of transposed parts it holds one expert's.
class PartWriter {
 public:
  PartWriter(const ExportedTensor& tensor, SafetensorsWriter& writer);

  void add_rows(Range rows, const Tensor& values) const;
  void end_part();

 private:
  SafetensorsWriter& writer_;
  Tensor expert_;   // as it is written, if the parts are transposed
  Tensor by_part_;  // its view [inputs, outputs, parts]
  std::int64_t part_ = 0;
};

}  // namespace keel
