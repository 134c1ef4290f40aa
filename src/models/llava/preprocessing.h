#pragma once

#include "base/files.h"
#include "nn/architecture/architecture.h"

namespace keel {

/// The settings of the image or video processor in a model's or a tower's folder, as transformers 4 or 5 saves them.
std::optional<HfConfig> find_processor(const fs::path& folder, MediumKind kind);

/// What such a processor does for a tower of that shape. With none, it is what CLIP's does.
MediumFormat read_medium_format(const std::optional<HfConfig>& processor, const MediumShape& shape);

}  // namespace keel
