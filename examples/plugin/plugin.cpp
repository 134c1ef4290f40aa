#include "example.h"

KEEL_PLUGIN(registry, options) {
  registry.add("sums", keel::DatasetProvider{example::open_sums});
  registry.add("label_answers", keel::BatchTransform{example::label_answers});
  registry.add("granite", keel::ModelFamily{example::read_granite, {"GraniteForCausalLM"}});
  registry.add("starcoder2", keel::ModelFamily{example::read_starcoder2, {"Starcoder2ForCausalLM"}});

  const double smoothing = options.rate("smoothing", 0.1);
  const auto loss = [smoothing](const keel::LogitChunk& chunk) {
    return example::smoothed_cross_entropy(chunk, smoothing);
  };
  registry.add("smoothed", keel::Loss{loss});

  const auto confidence = [](const keel::LogitChunk& chunk) { return chunk.logits.softmax(1).amax(1); };
  registry.add("confidence", keel::Metric{confidence});
}
