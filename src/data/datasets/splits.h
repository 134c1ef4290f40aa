#pragma once

#include <string>
#include <vector>

namespace keel {

struct NamedSplit {
  std::string name;
  std::vector<std::string> files;  ///< From the data set's root, in the order of reading.
  std::string fault;               ///< Why it cannot be read, which matters only if it is chosen.
};

struct Splits {
  std::vector<NamedSplit> all;
  /// Whether the data set names its splits. If not, it has one, which `datasets` calls "train".
  bool are_named = false;
  std::vector<std::string> strays;  ///< Data files that are in no split.

  const NamedSplit* find(const std::string& name) const;
  std::vector<std::string> names() const;
};

enum class SplitUse { train, validation, test };

/// The paths that match a pattern of `datasets`, sorted. "**" stands for any number of folders.
std::vector<std::string> paths_matching(const std::vector<std::string>& paths, const std::string& pattern);

/// Divides data files by their names and their folders' names, as `datasets` does.
Splits splits_by_name(const std::vector<std::string>& paths);

/// The split that serves the use when none is named. Null if none does, or several do.
const NamedSplit* usual_split(const Splits& splits, SplitUse use);

}  // namespace keel
