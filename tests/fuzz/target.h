#pragma once

#include <source_location>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/files.h"

namespace keel::fuzz {

using Inputs = std::vector<std::string>;

/// One of keel's parsers. Whatever its input, it must give a sound result or throw an Error with `refusal`.
struct Target {
  std::string_view name;
  /// Valid inputs. It may write in the folder.
  Inputs (*seeds)(const fs::path& folder);
  /// Parses the input, by way of files in the folder, and checks the result with `require`.
  void (*run)(std::string_view input, const fs::path& folder);
  ExitStatus refusal = ExitStatus::bad_input;
};

std::vector<Target> answer_targets();
std::vector<Target> data_targets();
std::vector<Target> model_targets();
std::vector<Target> pickle_targets();
std::vector<Target> text_targets();
std::vector<Target> all_targets();

/// False if the input was refused in good order. Any exception is a bug.
bool accepts(const Target& target, std::string_view input, const fs::path& folder);

/// Stands between the files of an input that has several.
constexpr std::string_view file_break = "\n%%%%\n";

/// Takes the input's first file, and leaves the rest.
std::string_view take_file(std::string_view& input);

fs::path write_input(const fs::path& file, std::string_view contents);

/// A file of the repository.
std::string project_file(const fs::path& path);

/// The files of tests/fuzz/`set`/`target`, if there is such a folder.
Inputs input_files(std::string_view set, std::string_view target);

inline void require(bool holds, std::source_location where = std::source_location::current()) {
  if (!holds) throw std::logic_error(fmt::format("the check at {}:{} fails", where.file_name(), where.line()));
}

}  // namespace keel::fuzz
