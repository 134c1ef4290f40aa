#pragma once

#include <map>
#include <string>

#include "checkpoint/weights/source_tensor.h"

namespace keel {

constexpr const char* peft_config_name = "adapter_config.json";

/// A PEFT adapter that lies beside a model's weights, and that transformers would apply on loading them.
class FolderAdapter {
 public:
  /// Empty if the folder has none. Refuses all but plain LoRA, by name.
  explicit FolderAdapter(const fs::path& folder);

  /// `weight`, with the term for the tensor of that name if there is one.
  SourceTensor applied_to(const std::string& name, SourceTensor weight) const;
  bool adapts(const std::string& name) const;
  /// Refuses it unless it adapts only linear layers among those weights.
  void require_only(const std::vector<std::string>& linear_weights) const;
  /// A row of each factor, and the scale.
  std::string sample() const;

 private:
  struct Factors {
    StoredBox a;
    StoredBox b;
  };

  fs::path folder_;
  double scale_ = 0;
  std::map<std::string, Factors> factors_;  // by the weight's plain name
};

}  // namespace keel
