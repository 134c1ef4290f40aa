#pragma once

#include <optional>
#include <string>

#include "base/reporter.h"
#include "checkpoint/checkpoint.h"
#include "model/architecture.h"

namespace keel {

/// The weights in a Hugging Face folder or in another run's checkpoint, matched to a model's parameters.
class PretrainedWeights {
 public:
  /// Reads only headers and a few rows. Refuses files that are missing, truncated or not this architecture's.
  PretrainedWeights(const fs::path& folder, const Architecture& architecture, Reporter& reporter);
  PretrainedWeights(const Checkpoint& checkpoint, const Architecture& architecture, Reporter& reporter);

  /// Fills the weights that this rank holds. It does not communicate.
  void load_into(ModelState& state) const;
  /// A digest of one row of each tensor. It does not depend on how the files are cut, and a checkpoint has none.
  const std::string& fingerprint() const { return fingerprint_; }

 private:
  std::optional<Checkpoint> checkpoint_;
  StoredTensors tensors_;  // if there is none
  std::string fingerprint_;
};

/// Fills the weights that this rank holds with their initial values. It does not communicate.
void initialise_randomly(ModelState& state, std::uint64_t seed, int threads);

}  // namespace keel
