#include "data/datasets/file_kinds.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "config/scalars.h"

namespace keel {

std::optional<FileKind> kind_of(const std::string& path) {
  fs::path name = lower_case(path);
  // keel unpacks only some of these. The others are refused by name, rather than left out of the data.
  constexpr std::array compressors{".gz", ".zst", ".zstd", ".xz", ".bz2", ".lz4", ".zip"};
  if (std::ranges::count(compressors, name.extension().string()) > 0) name.replace_extension();
  const std::string extension = name.extension();
  if (extension == ".parquet") return FileKind::parquet;
  if (extension == ".arrow" || extension == ".feather") return FileKind::arrow;
  if (extension == ".json" || extension == ".jsonl" || extension == ".ndjson") return FileKind::json;
  if (extension == ".csv" || extension == ".tsv") return FileKind::table;
  return extension == ".txt" ? std::optional(FileKind::text) : std::nullopt;
}

bool is_never_data(const std::string& name) {
  // What lies beside the data in a folder from the hub, from `datasets` or from LLaMA-Factory. In lower case.
  constexpr std::array patterns{".*",
                                "readme",
                                "readme.txt",
                                "*.md",
                                "licen[cs]e",
                                "licen[cs]e.txt",
                                "requirements.txt",
                                "*.py",
                                "*.pyc",
                                "*.ipynb",
                                "*.sh",
                                "*.yaml",
                                "*.yml",
                                "*~",
                                "*.lock",
                                "config.json",
                                "state.json",
                                "dataset_info.json",
                                "dataset_infos.json",
                                "dataset_dict.json",
                                "cache-*.arrow",
                                "thumbs.db",
                                "desktop.ini",
                                "_success",
                                "_metadata",
                                "_common_metadata",
                                "__macosx",
                                "__pycache__"};
  return std::ranges::any_of(
      patterns, [lower = lower_case(name)](const char* pattern) { return ::fnmatch(pattern, lower.c_str(), 0) == 0; });
}

bool is_data_path(const std::string& path) {
  return kind_of(path) && std::ranges::none_of(split(path, '/'), is_never_data);
}

std::string first_few(std::vector<std::string> names) {
  constexpr std::int64_t shown = 10;
  const std::int64_t others = std::ssize(names) - shown;
  if (others > 0) names.resize(shown);
  for (std::string& name : names) name = printable(name);
  return others > 0 ? fmt::format("{} and {} more", join(names, ", "), with_commas(others)) : join(names, ", ");
}

}  // namespace keel
