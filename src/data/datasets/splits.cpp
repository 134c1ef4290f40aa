#include "data/datasets/splits.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <map>
#include <set>
#include <span>
#include <utility>

#include "base/text.h"

namespace keel {
namespace {

constexpr std::array split_uses{SplitUse::train, SplitUse::validation, SplitUse::test};
/// What may stand between a keyword and the rest of a name.
constexpr const char* keyword_edge = "[-._ 0-9]";

/// The first is the split's own name.
std::vector<std::string> keywords_of(SplitUse use) {
  if (use == SplitUse::train) return {"train", "training"};
  if (use == SplitUse::validation) return {"validation", "valid", "dev", "val"};
  return {"test", "testing", "eval", "evaluation"};
}

bool name_matches(const std::string& pattern, const std::string& name) {
  return ::fnmatch(pattern.c_str(), name.c_str(), FNM_NOESCAPE) == 0;
}

bool parts_match(std::span<const std::string> pattern, std::span<const std::string> path) {
  if (pattern.empty() || path.empty()) return pattern.empty() && path.empty();
  if (pattern[0] != "**") return name_matches(pattern[0], path[0]) && parts_match(pattern.subspan(1), path.subspan(1));
  return pattern.size() == 1 || parts_match(pattern.subspan(1), path) || parts_match(pattern, path.subspan(1));
}

/// As `push_to_hub` writes them: data/NAME-00000-of-00003.parquet.
std::vector<NamedSplit> sharded_splits(const std::vector<std::string>& paths) {
  const std::string numbers = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
  std::map<std::string, NamedSplit> by_name;
  for (const std::string& path : paths_matching(paths, "data/*" + numbers)) {
    std::string name = fs::path(path).filename();
    std::size_t end = 0;
    while (!name_matches(numbers, name.substr(end))) ++end;
    name.resize(end);
    by_name.try_emplace(name, NamedSplit{.name = name}).first->second.files.push_back(path);
  }
  std::vector<NamedSplit> splits;
  splits.reserve(by_name.size());
  for (auto& named : by_name) splits.push_back(std::move(named.second));
  return splits;
}

/// In each shape, {0} stands for a keyword and {1} for its edge.
std::vector<NamedSplit> keyword_splits(const std::vector<std::string>& paths, const std::vector<std::string>& shapes) {
  std::vector<NamedSplit> splits;
  for (const SplitUse use : split_uses) {
    NamedSplit found{.name = keywords_of(use).front()};
    std::set<std::string> seen;
    for (const std::string& keyword : keywords_of(use)) {
      std::vector<std::string> likely = paths;
      std::erase_if(likely, [&](const std::string& path) { return path.find(keyword) == std::string::npos; });
      for (const std::string& shape : shapes) {
        for (const std::string& path :
             paths_matching(likely, fmt::format(fmt::runtime(shape), keyword, keyword_edge))) {
          if (seen.insert(path).second) found.files.push_back(path);
        }
      }
    }
    if (!found.files.empty()) splits.push_back(std::move(found));
  }
  return splits;
}

/// Such as "train_sft" for training.
bool speaks_of(const std::string& name, SplitUse use) {
  return std::ranges::any_of(keywords_of(use), [&](const std::string& keyword) {
    return name_matches(fmt::format("*{1}{0}{1}*", keyword, keyword_edge), " " + name + " ");
  });
}

}  // namespace

const NamedSplit* Splits::find(const std::string& name) const {
  const auto found = std::ranges::find(all, name, &NamedSplit::name);
  return found == all.end() ? nullptr : &*found;
}

std::vector<std::string> Splits::names() const {
  std::vector<std::string> names(all.size());
  std::ranges::transform(all, names.begin(), &NamedSplit::name);
  return names;
}

std::vector<std::string> paths_matching(const std::vector<std::string>& paths, const std::string& pattern) {
  const std::vector<std::string> parts = split(fs::path(pattern).lexically_normal().string(), '/');
  std::vector<std::string> matches;
  for (const std::string& path : paths) {
    if (parts_match(parts, split(path, '/'))) matches.push_back(path);
  }
  std::ranges::sort(matches);
  return matches;
}

Splits splits_by_name(const std::vector<std::string>& paths) {
  Splits splits{.all = sharded_splits(paths), .are_named = true};
  const bool is_sharded = !splits.all.empty();
  if (splits.all.empty())
    splits.all = keyword_splits(paths, {"**/{0}/**", "**/{0}{1}*/**", "**/*{1}{0}/**", "**/*{1}{0}{1}*/**"});
  if (splits.all.empty()) splits.all = keyword_splits(paths, {"**/{0}{1}*", "**/*{1}{0}{1}*"});
  if (splits.all.empty()) return {.all = {{.name = "train", .files = paths}}};

  std::set<std::string> placed;
  for (const NamedSplit& one : splits.all) placed.insert(one.files.begin(), one.files.end());
  std::ranges::copy_if(paths, std::back_inserter(splits.strays),
                       [&](const std::string& path) { return !placed.contains(path); });
  // Beside test.jsonl, corpus.jsonl can only be meant for training, though `datasets` would have no such split.
  if (!is_sharded && splits.find("train") == nullptr && !splits.strays.empty()) {
    const Splits rest = splits_by_name(std::exchange(splits.strays, {}));
    for (const NamedSplit& one : rest.all) {
      if (one.name == "train") {
        splits.all.insert(splits.all.begin(), one);
      } else {
        splits.strays.insert(splits.strays.end(), one.files.begin(), one.files.end());
      }
    }
    splits.strays.insert(splits.strays.end(), rest.strays.begin(), rest.strays.end());
  }
  return splits;
}

const NamedSplit* usual_split(const Splits& splits, SplitUse use) {
  if (!splits.are_named) return &splits.all.front();
  std::vector<SplitUse> fitting{use};
  if (use == SplitUse::validation) fitting.push_back(SplitUse::test);
  if (use == SplitUse::test && splits.all.size() == 1) fitting.push_back(SplitUse::validation);
  for (const SplitUse wanted : fitting) {
    for (const std::string& keyword : keywords_of(wanted)) {
      if (const NamedSplit* exact = splits.find(keyword)) return exact;
    }
    const auto fits = [&](const NamedSplit& one) {
      const bool is_held_out = speaks_of(one.name, SplitUse::validation) || speaks_of(one.name, SplitUse::test);
      return speaks_of(one.name, wanted) && is_held_out != speaks_of(one.name, SplitUse::train);
    };
    const auto count = std::ranges::count_if(splits.all, fits);
    if (count > 0) return count == 1 ? &*std::ranges::find_if(splits.all, fits) : nullptr;
  }
  const auto says = [&](SplitUse any) { return speaks_of(splits.all.front().name, any); };
  return splits.all.size() == 1 && std::ranges::none_of(split_uses, says) ? &splits.all.front() : nullptr;
}

}  // namespace keel
