#pragma once

#include "nn/block.h"
#include "nn/model.h"

namespace keel {

/// The memory behind the GenerationStates of a model's blocks. They have it for as long as this lives.
class GenerationStates {
 public:
  /// For that many texts of up to `length` tokens each. `options` are those of activations.
  GenerationStates(const Model& model, const at::TensorOptions& options, std::int64_t texts, std::int64_t length);
  GenerationStates(const GenerationStates&) = delete;
  GenerationStates& operator=(const GenerationStates&) = delete;
  ~GenerationStates();

 private:
  const Model& model_;
};

}  // namespace keel
