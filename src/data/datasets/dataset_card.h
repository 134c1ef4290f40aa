#pragma once

#include <optional>
#include <string>

#include "base/reporter.h"
#include "data/datasets/splits.h"
#include "hub/hub_dataset.h"

namespace keel {

/// The splits of a subset, or of the default one, that the `configs` in a data set's README.md declare. Nothing if it
/// declares none. `name` is the data set's, for messages.
std::optional<Splits> splits_in_card(const FileTree& tree, const std::string& name,
                                     const std::optional<std::string>& subset, Reporter& reporter);

/// The splits of a folder that `save_to_disk` wrote. Nothing for any other.
std::optional<Splits> splits_saved_to_disk(const FileTree& tree, const std::string& name);

}  // namespace keel
