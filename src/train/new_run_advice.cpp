#include "train/new_run_advice.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <fstream>

#include "base/text.h"

namespace keel {
namespace {

std::string for_a_shell(const std::string& word) {
  const auto is_plain = [](unsigned char c) {
    return std::isalnum(c) != 0 || std::string_view("%+,-./:=@_").find(static_cast<char>(c)) != std::string_view::npos;
  };
  if (!word.empty() && std::ranges::all_of(word, is_plain)) return word;
  return "'" + join(split(word, '\''), R"('\'')") + "'";
}

std::string free_name_beside(std::string folder) {
  if (fs::path(folder).filename().string().starts_with('.')) folder = fs::weakly_canonical(folder);
  while (folder.size() > 1 && folder.ends_with('/')) folder.pop_back();
  for (int number = 2;; ++number) {
    if (std::string name = fmt::format("{}-{}", folder, number); !fs::exists(name)) return name;
  }
}

}  // namespace

std::vector<std::string> own_arguments() {
  std::ifstream file("/proc/self/cmdline");
  std::vector<std::string> words;
  for (std::string word; std::getline(file, word, '\0');) words.push_back(word);
  return {words.begin() + (words.empty() ? 0 : 1), words.end()};
}

std::string advise_new_run(const RunFile& run, const fs::path& checkpoint) {
  const ModelConfig& model = run.config.model;
  std::vector<std::string> changes{"model.path=" + checkpoint.string(),
                                   "output.dir=" + free_name_beside(run.config.output.dir)};
  if (model.init != Init::pretrained) changes.emplace_back("model.init=pretrained");
  // The checkpoint has these parts already.
  if (model.experts) changes.emplace_back("model.experts=null");
  if (model.vision_tower) changes.emplace_back("model.vision_tower=null");
  if (model.video_tower) changes.emplace_back("model.video_tower=null");

  std::vector<std::string> words = own_arguments();
  const bool is_command = !words.empty() && words.front() == "train";
  if (!is_command) words.clear();
  for (const std::string& change : changes) {
    const std::string key = change.substr(0, change.find('=') + 1);
    std::erase_if(words, [&](const std::string& word) { return word.starts_with(key); });
    words.push_back(change);
  }
  std::ranges::transform(words, words.begin(), for_a_shell);
  return fmt::format("To go on from its weights in a new run, with a new optimizer and schedule{} {}",
                     is_command ? ": keel" : ", set", join(words, " "));
}

}  // namespace keel
