#pragma once

#include <memory>

#include "checkpoint/model_files.h"
#include "checkpoint/pretrained.h"
#include "config/run_file.h"
#include "model/architecture.h"
#include "tokenizer/tokenizer.h"

namespace keel {

/// The model that a run starts from, in a folder or on the hub. Each part is fetched when it is first asked for.
class ModelSource {
 public:
  ModelSource(const RunFile& run, Reporter& reporter);

  const HfConfig& config() const { return config_; }
  const Architecture& architecture() const { return architecture_; }
  /// The tokens at which the model's configs stop generation.
  std::vector<TokenId> stop_tokens() const;

  PretrainedWeights weights() const;
  const Tokenizer& tokenizer();
  /// What a trained model's folder needs besides the weights. Ask for it after tokenising the data.
  ModelFiles files(std::optional<TokenId> stop_token) const;
  /// Empty if the model has neither a folder nor a tokenizer.
  fs::path locate_tokenizer() const;

 private:
  ModelConfig settings_;
  Reporter& reporter_;
  fs::path folder_;  // empty if model.config is the whole description
  HfConfig config_;
  Architecture architecture_;
  std::unique_ptr<Tokenizer> tokenizer_;
};

}  // namespace keel
