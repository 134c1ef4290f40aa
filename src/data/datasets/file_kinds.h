#pragma once

#include <optional>
#include <string>
#include <vector>

// What a file's name says of it.
namespace keel {

/// In the order in which `datasets` prefers them, when a data set has as many files of one as of another.
enum class FileKind { parquet, arrow, json, table, text };

/// By the extension, or the one before that of a compressor. Nothing if keel knows no such kind.
std::optional<FileKind> kind_of(const std::string& path);

/// Whether a file or folder of this name is hidden, or is one that tools put beside the data.
bool is_never_data(const std::string& name);

/// Whether the path, from a data set's root, is of a known kind and lies in no folder that is never data.
bool is_data_path(const std::string& path);

/// "a, b and 3 more", for a message.
std::string first_few(std::vector<std::string> names);

}  // namespace keel
