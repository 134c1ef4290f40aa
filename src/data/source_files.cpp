#include "data/source_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <set>

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"

namespace keel {
namespace {

/// What lies beside the data in a folder from the hub, from `datasets` or from LLaMA-Factory. In lower case.
constexpr std::array not_data{
    "readme",        "readme.txt",  "*.md",       "license",    "license.txt",        "licence",
    "licence.txt",   "*.py",        "*.pyc",      "*.ipynb",    "dataset_info.json",  "*.sh",
    "*.yaml",        "*.yml",       "*~",         "state.json", "dataset_infos.json", "*.lock",
    "thumbs.db",     "desktop.ini", "_success",   "_metadata",  "_common_metadata",   "dataset_dict.json",
    "cache-*.arrow", "__macosx",    "__pycache__"};

bool matches(const char* pattern, const std::string& name) { return ::fnmatch(pattern, name.c_str(), FNM_PERIOD) == 0; }

/// Given a glob such as "*.md", it tells whether the user asks for such files on purpose.
bool is_data(const std::string& name) {
  const auto rules_out = [lower = lower_case(name)](const char* pattern) { return matches(pattern, lower); };
  return !name.starts_with('.') && std::ranges::none_of(not_data, rules_out);
}

bool is_pattern(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

bool is_folder(const fs::path& path) {
  std::error_code unknown;
  return fs::is_directory(path.empty() ? "." : path, unknown);
}

std::vector<std::string> names_in(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code error;
  for (fs::directory_iterator entry(folder.empty() ? "." : folder, error), end; !error && entry != end;
       entry.increment(error)) {
    names.push_back(entry->path().filename());
  }
  if (error) throw bad_input("cannot list {}: {}. Check its permissions.", folder.string(), error.message());
  std::ranges::sort(names);
  return names;
}

class FileFinder {
 public:
  void add_folder(const fs::path& folder) {
    // Links may lead round in a circle, or to one folder twice.
    if (!visited_.insert(fs::canonical(folder)).second) return;
    for (const std::string& name : names_in(folder)) add_entry(folder / name, false);
  }

  /// Follows the parts of a glob from `folder` down. "**" stands for any number of folders.
  void add_matches(const fs::path& folder, const fs::path::iterator& part, const fs::path::iterator& end) {
    if (!is_folder(folder)) return;
    const auto rest = std::next(part);
    const bool is_last = rest == end || rest->empty();
    std::error_code unknown;
    if (*part == "**" && !is_last) {
      add_matches(folder, rest, end);
      for (const std::string& name : names_in(folder)) {
        if (!name.starts_with('.') && !fs::is_symlink(folder / name, unknown)) add_matches(folder / name, part, end);
      }
      return;
    }
    const bool is_literal = !is_pattern(*part) || fs::exists(folder / *part, unknown);
    for (const std::string& name : is_literal ? std::vector{part->string()} : names_in(folder)) {
      if (is_literal ? !fs::exists(folder / name, unknown) : !matches(part->c_str(), name)) continue;
      if (is_last) {
        add_entry(folder / name, is_literal || !is_data(*part));
      } else {
        add_matches(folder / name, rest, end);
      }
    }
  }

  std::set<fs::path> files;
  std::vector<std::string> passed_over;

 private:
  void add_entry(const fs::path& path, bool was_asked_for) {
    if (!was_asked_for && !is_data(path.filename())) {
      passed_over.push_back(printable(path.filename().string()));
    } else if (is_folder(path)) {
      add_folder(path);
    } else {
      files.insert(path);
    }
  }

  std::set<fs::path> visited_;
};

std::string first_few(std::vector<std::string> names) {
  constexpr std::int64_t shown = 10;
  const std::int64_t others = std::ssize(names) - shown;
  if (others <= 0) return join(names, ", ");
  names.resize(shown);
  return fmt::format("{} and {} more", join(names, ", "), with_commas(others));
}

}  // namespace

std::vector<fs::path> list_data_files(const std::string& path, Reporter& reporter) {
  const fs::path given(path);
  std::error_code unknown;
  FileFinder finder;
  if (fs::is_directory(given, unknown)) {
    finder.add_folder(given);
  } else if (is_pattern(path) && !fs::exists(given, unknown)) {
    finder.add_matches({}, given.begin(), given.end());
  } else {
    return {given};
  }
  const std::string others = first_few(finder.passed_over);
  if (finder.files.empty()) {
    throw bad_input("{} {} no data file{}. Check the path.", path, fs::exists(given, unknown) ? "holds" : "matches",
                    others.empty() ? "" : ", only " + others);
  }
  if (!others.empty()) reporter.note(fmt::format("{}: passed over what is not data: {}", path, others));
  return {finder.files.begin(), finder.files.end()};
}

}  // namespace keel
