#pragma once

#include "base/hash.h"
#include "data/provider.h"

// keel's checks on samples that a plug-in made.
namespace keel {

struct SampleLimits {
  std::int64_t seq_length = 0;
  std::int64_t vocabulary = 0;
};

/// Refuses a sample that a model cannot take. `place` says where it is from.
SampleSize check_sample(const Sample& sample, const SampleLimits& limits, const std::function<std::string()>& place);

void add_sample_to(Hasher& hasher, const Sample& sample);

/// Opens the source through the provider of that name. A plug-in's samples are checked whenever they are read.
std::unique_ptr<Dataset> open_with_provider(const Registry& registry, const std::string& name,
                                            const DataRequest& request);

}  // namespace keel
