#pragma once

#include "base/registry.h"
#include "data/dataset.h"

// The places where a plug-in brings its own data.
namespace keel {

struct SourceAudit;

/// One source of `data.train`, `data.eval` or `data.test`. Its `path` need not be a file's.
struct DataRequest {
  const DataSource& source;
  const DatasetOptions& options;
  Reporter& reporter;
  SourceAudit& audit;
};

/// In the registry, under a value for `data.provider`. Every rank opens every source, and must get the same samples.
struct DatasetProvider {
  static constexpr const char* kind = "dataset provider";
  std::function<std::unique_ptr<Dataset>(const DataRequest&)> open;
};

void add_built_in_providers(Registry& registry);

/// One document, in which each token's target is the next token.
Sample next_token_sample(std::vector<TokenId> tokens);

/// Samples that must stay together, such as a chosen and a rejected answer, as one sample with a document for each.
/// So a group has at most `data.seq_length` tokens in all, and counts once in `train.global_batch`. The members have
/// one document each, and their columns are joined.
Sample group_of(const std::vector<Sample>& members);

/// A dataset from a function that gives the same sample whenever it is asked. It reads them all once, to check, measure
/// and fingerprint them, and then keeps eight bytes for each.
std::unique_ptr<Dataset> make_dataset(const DataRequest& request, std::int64_t size,
                                      std::function<Sample(std::int64_t)> sample);

struct BatchContext {
  std::int64_t step = 0;  ///< Of the update, from 1; 0 in an evaluation.
  std::int64_t seq_length = 0;
  std::int64_t vocabulary = 0;
  std::uint64_t random_key = 0;  ///< For subkey(). It follows from the seed and the step.
};

/// In the registry, under a value for `data.transforms`. Every rank gives it the whole global batch, and must get the
/// same result. It may change the samples' tokens, targets and lengths, but not their number.
struct BatchTransform {
  static constexpr const char* kind = "batch transform";
  std::function<void(std::vector<Sample>&, const BatchContext&)> apply;
};

}  // namespace keel
