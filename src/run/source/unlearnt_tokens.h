#pragma once

#include <set>

#include "checkpoint/weights/source_tensor.h"
#include "data/dataset.h"

namespace keel {

/// Those of a tokenizer's added tokens whose rows in an embedding or output layer show that they were never trained.
/// Such a row has decayed to nothing, or has only had the pushes that all absent tokens get, and so is a twin of
/// another's. The row of `padding` is zero by design.
std::set<std::int64_t> unlearnt_rows(const SourceTensor& table, const std::vector<std::int64_t>& added,
                                     std::optional<std::int64_t> padding);

/// Those of `tokens` that the data holds. Of very large data it reads samples that are spread evenly.
std::set<std::int64_t> tokens_in_use(const Dataset& data, std::set<std::int64_t> tokens);

}  // namespace keel
