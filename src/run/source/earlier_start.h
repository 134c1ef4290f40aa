#pragma once

#include "checkpoint/manifest.h"

namespace keel {

/// What a run settles about its model as it starts, from the weights and the data. Its identity records that, so that
/// it resumes and is evaluated as the same model, whatever is at hand by then.
struct ModelDecisions {
  /// False for a run that began when keel took every model as its config.json had it: it adds no tokens, grows and
  /// unties nothing, leaves out an adapter beside the weights, lets model.config replace whole objects, and reads no
  /// original_max_position_embeddings outside the rotary fields.
  bool edits_model = true;
  bool head_differs = false;  ///< From the embedding, to which config.json ties it.
  std::vector<std::int64_t> trained_tokens;
  std::string config_fingerprint;  ///< Of the model for which an earlier run made them.

  void record_in(RunIdentity& identity) const;
};

/// Those of the run that has checkpoints in the output folder, if one has.
std::optional<ModelDecisions> earlier_decisions(const fs::path& output_folder);

}  // namespace keel
