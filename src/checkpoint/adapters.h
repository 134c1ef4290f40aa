#pragma once

#include "checkpoint/checkpoint.h"
#include "model/architecture.h"

namespace keel {

constexpr const char* peft_config_name = "adapter_config.json";
constexpr const char* adapter_record_name = "keel_adapter.json";

/// Adds PEFT's config, which names `settings.path` as the base model, and the record that lets a checkpoint be exported
/// without its run file.
void add_adapter_files(ModelFiles& files, const Architecture& architecture, const ModelConfig& settings);

/// For each tensor of an export, the one in the checkpoint that it is made from.
using TensorSources = std::map<std::string, std::string>;

/// The LoRA adapters in a checkpoint, if it has any.
class Adapters {
 public:
  explicit Adapters(const Checkpoint& checkpoint);

  bool empty() const { return layers_.empty(); }
  /// Those of the model with the adapters merged in.
  const TensorSources& merged_tensors() const { return merged_; }
  /// Those of PEFT's file.
  const TensorSources& peft_tensors() const { return for_peft_; }

  /// The tensors that merge() needs for that one of the merged model.
  std::vector<std::string> factors_of(const std::string& name) const;
  /// Adds its adapter's term to `values`, which are that box of it.
  void merge(const std::string& name, const Box& box, const Tensor& values, const StoredTensors& factors) const;

 private:
  struct Layer {
    std::string name;
    bool transposed = false;
    std::int64_t rank = 0;
  };

  void read_record(const Checkpoint& checkpoint, const Json& record);

  double scale_ = 0;
  std::map<std::string, Layer> layers_;  // by the merged tensor
  TensorSources merged_;
  TensorSources for_peft_;
};

}  // namespace keel
