#include "target.h"

#include <algorithm>

namespace keel::fuzz {

std::vector<Target> all_targets() {
  std::vector<Target> all;
  for (const auto group : {answer_targets, data_targets, model_targets, pickle_targets, text_targets})
    std::ranges::copy(group(), std::back_inserter(all));
  return all;
}

bool accepts(const Target& target, std::string_view input, const fs::path& folder) {
  try {
    target.run(input, folder);
    return true;
  } catch (const Error& error) {
    if (error.status() != target.refusal) throw;
    return false;
  }
}

std::string_view take_file(std::string_view& input) {
  const std::string_view first = input.substr(0, input.find(file_break));
  input.remove_prefix(std::min(input.size(), first.size() + file_break.size()));
  return first;
}

fs::path write_input(const fs::path& file, std::string_view contents) {
  // ext4 flushes a file that is truncated and rewritten, but not a new one.
  fs::remove(file);
  File::create(file).write(contents);
  return file;
}

std::string project_file(const fs::path& path) { return read_file(KEEL_PROJECT / path); }

Inputs input_files(std::string_view set, std::string_view target) {
  std::error_code missing;
  std::vector<fs::path> files(fs::directory_iterator(fs::path(KEEL_PROJECT "/tests/fuzz") / set / target, missing), {});
  std::ranges::sort(files);
  Inputs inputs(files.size());
  std::ranges::transform(files, inputs.begin(), read_file);
  return inputs;
}

}  // namespace keel::fuzz
