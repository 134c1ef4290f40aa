#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "base/files.h"
#include "base/reporter.h"
#include "config/run_config.h"
#include "data/formats/source_reader.h"

namespace keel {

struct SourceFiles {
  std::vector<fs::path> paths;
  std::vector<RecordRange> ranges;  ///< One for each path.
};

/// Whether the source's path is the id of a data set on the hub, and names nothing on this machine.
bool is_hub_dataset(const DataSource& source);

/// The files that a source names: a file, those that match a glob, or a split of a folder or of a data set on the hub.
/// Unless the source names a split, `setting` chooses it: "data.eval", "data.test", or any other for training. It
/// throws if there is no file.
SourceFiles find_source_files(const DataSource& source, std::string_view setting, Reporter& reporter);

/// The files of a path with no settings of its own, as training would take them.
std::vector<fs::path> list_data_files(const std::string& path, Reporter& reporter);

}  // namespace keel
