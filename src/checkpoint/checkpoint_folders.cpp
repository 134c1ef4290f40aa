#include "checkpoint/checkpoint_folders.h"

#include <fmt/format.h>

#include <charconv>
#include <optional>
#include <set>

namespace keel {
namespace {

constexpr const char* unfinished_suffix = ".partial";
constexpr std::string_view step_prefix = "step-";

std::optional<std::int64_t> step_in_name(const fs::path& folder) {
  const std::string name = folder.filename();
  std::int64_t step = 0;
  if (name.starts_with(step_prefix)) std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
  return checkpoint_folder({}, step) == name ? std::optional(step) : std::nullopt;
}

std::vector<fs::path> entries_of(const fs::path& folder) {
  if (!fs::is_directory(folder)) return {};
  return {fs::directory_iterator(folder), {}};
}

}  // namespace

fs::path checkpoint_folder(const fs::path& parent, std::int64_t step) {
  return parent / fmt::format("{}{:06}", step_prefix, step);
}

fs::path unfinished_folder(const fs::path& parent, std::int64_t step) {
  return checkpoint_folder(parent, step) += unfinished_suffix;
}

std::vector<std::int64_t> list_checkpoints(const fs::path& parent) {
  std::set<std::int64_t> steps;
  for (const fs::path& entry : entries_of(parent)) {
    if (const auto step = step_in_name(entry)) steps.insert(*step);
  }
  return {steps.begin(), steps.end()};
}

void commit_checkpoint(const fs::path& parent, std::int64_t step) {
  // A rename cannot replace a folder, and the one in the way is kept until the new one has its place.
  const std::optional<fs::path> replaced =
      fs::exists(checkpoint_folder(parent, step)) ? std::optional(set_checkpoint_aside(parent, step)) : std::nullopt;
  commit_rename(unfinished_folder(parent, step), checkpoint_folder(parent, step));
  if (replaced) fs::remove_all(*replaced);
}

void remove_unfinished_checkpoints(const fs::path& parent) {
  for (const fs::path& entry : entries_of(parent)) {
    if (entry.extension() == unfinished_suffix && step_in_name(entry.stem())) fs::remove_all(entry);
  }
}

void prune_checkpoints(const fs::path& parent, const Retention& kept) {
  const std::vector<std::int64_t> steps = list_checkpoints(parent);
  for (std::int64_t i = 0; kept.newest > 0 && i + kept.newest < std::ssize(steps); ++i) {
    if (kept.others.contains(steps[i])) continue;
    // Renamed first, so that a half-removed checkpoint is never taken for a damaged one.
    commit_rename(checkpoint_folder(parent, steps[i]), unfinished_folder(parent, steps[i]));
    fs::remove_all(unfinished_folder(parent, steps[i]));
  }
}

fs::path set_checkpoint_aside(const fs::path& parent, std::int64_t step) {
  const std::string folder = checkpoint_folder(parent, step);
  fs::path aside = folder + ".damaged";
  for (int count = 2; fs::exists(aside); ++count) aside = fmt::format("{}.damaged-{}", folder, count);
  commit_rename(folder, aside);
  return aside;
}

}  // namespace keel
