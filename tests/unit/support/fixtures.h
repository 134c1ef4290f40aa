#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <string>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/reporter.h"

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

struct RecordingReporter : Reporter {
  void note(std::string_view message) override { notes.emplace_back(message); }
  void warn(std::string_view message) override { warnings.emplace_back(message); }

  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

/// The message of the Error that `action` must throw, with the given status.
template <typename Action>
std::string error_of(const Action& action, ExitStatus status = ExitStatus::bad_input) {
  try {
    action();
  } catch (const Error& error) {
    EXPECT_EQ(error.status(), status) << error.what();
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

}  // namespace keel::testing
