#pragma once

#include <memory>

#include "data/megatron/sample_order.h"

namespace keel::megatron {

/// What the end token does in a sample. By default it is a token like any other.
struct EndRule {
  TokenId token = 0;
  bool starts_document = false;  ///< Attention and positions start afresh after it.
  bool has_no_target = false;
};

/// The first `request.samples` samples in Megatron-LM's order.
std::unique_ptr<Dataset> open_samples(std::shared_ptr<const Corpus> corpus, const OrderRequest& request, EndRule end,
                                      const fs::path& cache_folder);

}  // namespace keel::megatron
