#pragma once

#include <unistd.h>

#include <cstdlib>
#include <string>

#include "base/error.h"
#include "base/files.h"

namespace keel::testing {

/// A folder that is removed with the object.
class ScratchFolder {
 public:
  ScratchFolder() {
    std::string pattern = fs::temp_directory_path() / "keel-test-XXXXXX";
    if (::mkdtemp(pattern.data()) == nullptr) throw failure("cannot create {}", pattern);
    path_ = pattern;
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    fs::remove_all(path_, ignored);
  }

  const fs::path& path() const { return path_; }

  fs::path write(const std::string& name, std::string_view contents) const {
    File::create(path_ / name).write(contents);
    return path_ / name;
  }

 private:
  fs::path path_;
};

}  // namespace keel::testing
