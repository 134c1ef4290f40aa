#pragma once

#include <string>

#include "base/reporter.h"
#include "checkpoint/stored_tensors.h"
#include "engine/model_state.h"
#include "model/architecture.h"

namespace keel {

/// The safetensors files of a Hugging Face folder, matched to a model's parameters.
class PretrainedWeights {
 public:
  /// Reads only headers and a few rows. Refuses files that are missing, truncated or not this architecture's.
  PretrainedWeights(const fs::path& folder, const Architecture& architecture, Reporter& reporter);

  /// Fills the weights that this rank holds. It does not communicate.
  void load_into(ModelState& state) const;
  /// A digest of one row of each tensor. It does not depend on how the files are cut.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  fs::path folder_;
  StoredTensors tensors_;
  std::string fingerprint_;
};

/// Fills the weights that this rank holds with their initial values. It does not communicate.
void initialise_randomly(ModelState& state, std::uint64_t seed, int threads);

}  // namespace keel
