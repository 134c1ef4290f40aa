#pragma once

#include <memory>

#include "checkpoint/model_files.h"
#include "checkpoint/pretrained.h"
#include "config/run_file.h"
#include "hub/hub.h"
#include "model/assembly.h"
#include "tokenizer/tokenizer.h"
#include "train/saved_model.h"

namespace keel {

/// The model that a run starts from, in a folder, in a checkpoint or on the hub. Each part is fetched when it is
/// first asked for.
class ModelSource {
 public:
  ModelSource(const RunFile& run, Reporter& reporter);

  /// With the towers and experts that the run adds.
  const HfConfig& config() const { return assembly_.config(); }
  const Architecture& architecture() const { return assembly_.architecture(); }
  /// The tokens at which the model's configs stop generation.
  std::vector<TokenId> stop_tokens() const;

  /// Set if the model is in a checkpoint.
  const std::optional<SavedModel>& saved() const { return saved_; }
  /// It does not communicate, so this process verifies all of a checkpoint by itself.
  PretrainedWeights weights() const;
  /// The same with a checkpoint that has been verified.
  PretrainedWeights weights(const Checkpoint& saved) const;
  const Tokenizer& tokenizer();
  /// Those that training puts around a text.
  SpecialTokens special_tokens() { return special_tokens_of(tokenizer()); }
  MediaFormats media_formats() const;
  /// What a trained model's folder needs besides the weights. Ask for it after tokenising the data.
  ModelFiles files(std::optional<TokenId> stop_token) const;
  /// What those files take, as far as it is known without a download.
  std::int64_t bytes_of_files_at_hand() const;
  /// A large one takes tens of megabytes, which no plan counts.
  void release_tokenizer() { tokenizer_.reset(); }
  /// Empty if the model has neither a folder nor a tokenizer.
  fs::path locate_tokenizer() const;

 private:
  SpecialTokens special_tokens_of(const Tokenizer& tokenizer) const;
  /// The folder that holds those parts, after any download.
  fs::path fetch(ModelParts parts) const;
  /// The same for each tower that the run adds.
  std::map<MediumKind, fs::path> fetch_towers(ModelParts parts) const;
  std::map<MediumKind, AddedTower> read_towers();
  /// The Hugging Face folder or hub id to which an adapter applies; empty if there is none.
  std::string adapter_base() const;
  void warn_if_adapter_needs_merging(const Model& model, const RunFile& run) const;
  /// Where the preprocessing of each kind of medium is described.
  std::map<MediumKind, fs::path> processor_folders() const;

  ModelConfig settings_;
  DataConfig data_settings_;
  Reporter& reporter_;
  std::optional<SavedModel> saved_;
  fs::path folder_;  // empty if model.config is the whole description
  std::unique_ptr<Tokenizer> tokenizer_;
  Assembly assembly_;
};

}  // namespace keel
