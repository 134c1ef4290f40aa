#pragma once

#include <keel/plugin.h>

namespace example {

/// Sums such as 12+7=19, a token for each character. A source's path is a range of first terms, such as "0..80".
std::unique_ptr<keel::Dataset> open_sums(const keel::DataRequest& request);
/// Leaves only what follows the "=" labelled.
void label_answers(std::vector<keel::Sample>& batch, const keel::BatchContext& context);

keel::Architecture read_granite(const keel::HfConfig& config);
keel::Architecture read_starcoder2(const keel::HfConfig& config);

/// Cross-entropy against targets that give a share of their weight to all words alike.
keel::Tensor smoothed_cross_entropy(const keel::LogitChunk& chunk, double smoothing);

}  // namespace example
