#include "example.h"

keel::Tensor example::smoothed_cross_entropy(const keel::LogitChunk& chunk, double smoothing) {
  const keel::Tensor log_probabilities = chunk.logits.log_softmax(1);  // [rows, vocabulary]
  const keel::Tensor of_targets = log_probabilities.gather(1, chunk.targets.unsqueeze(1)).squeeze(1);
  return of_targets.mul(smoothing - 1).sub(log_probabilities.mean(1), smoothing);
}
