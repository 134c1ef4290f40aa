#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "base/files.h"
#include "base/numbers.h"
#include "data/dataset.h"

// Datasets that rearrange the samples of others, and hold none themselves.
namespace keel {

using SharedDataset = std::shared_ptr<const Dataset>;

/// A sample of one of a view's parts.
struct Pick {
  std::size_t part = 0;
  std::int64_t index = 0;
  bool lacks_history = false;  ///< It does not follow the sample that it follows in its part.
};

/// `rule` stands for `locate` in the fingerprint, beside the parts' own. The longest sample is that of the parts.
std::unique_ptr<Dataset> make_view(std::vector<SharedDataset> parts, std::int64_t size, const std::string& rule,
                                   std::function<Pick(std::int64_t)> locate);

/// One part after another. A lone part keeps its fingerprint.
std::unique_ptr<Dataset> concatenate(std::vector<SharedDataset> parts);

std::unique_ptr<Dataset> slice(SharedDataset whole, Range samples);

/// `size` samples, from pass after pass over the whole. With a key, each pass has a shuffle of its own.
std::unique_ptr<Dataset> repeat(SharedDataset whole, std::int64_t size, std::optional<std::uint64_t> shuffle_key);

struct HeldOut {
  SharedDataset drawn;               ///< In the order of the draw.
  std::vector<SharedDataset> rests;  ///< What is left of each part, in its own order.
};

/// Draws the head of NumPy's `default_rng(seed).permutation` over the samples of all the parts.
HeldOut hold_out(const std::vector<SharedDataset>& parts, std::int64_t count, std::uint64_t seed,
                 const fs::path& cache_folder);

}  // namespace keel
