#include "data/datasets/local_files.h"

#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "base/error.h"
#include "data/datasets/file_kinds.h"

namespace keel {
namespace {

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
    for (const std::string& name : names_in(folder)) {
      const fs::path path = folder / name;
      if (!is_never_data(name) && is_folder(path)) {
        add_folder(path);
      } else {
        (is_data_path(name) ? data_ : passed_over_).insert(path);
      }
    }
  }

  /// Follows the parts of a glob from `folder` down.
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
    const bool is_literal = !is_glob(*part) || fs::exists(folder / *part, unknown);
    for (const std::string& name : is_literal ? std::vector{part->string()} : names_in(folder)) {
      if (is_literal ? !fs::exists(folder / name, unknown) : ::fnmatch(part->c_str(), name.c_str(), FNM_PERIOD) != 0)
        continue;
      if (is_last) {
        // A glob such as "*.md" asks for such files on purpose.
        add_match(folder / name, is_literal || is_never_data(*part));
      } else {
        add_matches(folder / name, rest, end);
      }
    }
  }

  LocalFiles finish() {
    (data_.empty() ? data_ : passed_over_).merge(of_unknown_kind_);
    return {{data_.begin(), data_.end()}, {passed_over_.begin(), passed_over_.end()}};
  }

 private:
  void add_match(const fs::path& path, bool was_asked_for) {
    if (!was_asked_for && is_never_data(path.filename())) {
      passed_over_.insert(path);
    } else if (is_folder(path)) {
      add_folder(path);
    } else {
      (kind_of(path) ? data_ : of_unknown_kind_).insert(path);
    }
  }

  std::set<fs::path> data_;
  std::set<fs::path> of_unknown_kind_;
  std::set<fs::path> passed_over_;
  std::set<fs::path> visited_;
};

}  // namespace

bool is_glob(const std::string& text) { return text.find_first_of("*?[") != std::string::npos; }

LocalFiles files_in_folder(const fs::path& folder) {
  FileFinder finder;
  finder.add_folder(folder);
  return finder.finish();
}

LocalFiles files_matching(const fs::path& glob) {
  FileFinder finder;
  finder.add_matches({}, glob.begin(), glob.end());
  return finder.finish();
}

}  // namespace keel
