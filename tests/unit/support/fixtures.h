#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "base/reporter.h"
#include "support/scratch_folder.h"

namespace keel::testing {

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
