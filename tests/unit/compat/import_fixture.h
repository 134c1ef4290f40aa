#pragma once

#include "base/text.h"
#include "compat/import.h"
#include "config/batch_size.h"
#include "config/settings.h"
#include "config/validation.h"
#include "support/fixtures.h"

namespace keel::testing {

class Import : public ::testing::Test {
 protected:
  /// The files are named 0, 1 and so on, with no extension to go by.
  void import(const std::vector<std::string>& files, const std::string& words = "") {
    std::vector<std::string> all;
    all.reserve(files.size());
    for (const std::string& text : files) all.push_back(folder.write(std::to_string(all.size()), text));
    if (!words.empty()) std::ranges::copy(split(words, ' '), std::back_inserter(all));
    run = import_run(sort_words(all), purpose);
    if (!run.config.model.path.empty() && !run.config.data.train.empty()) validate(run);
    settle_batch(run, run.config.launch.ranks);
  }

  std::string refusal(const std::vector<std::string>& files, const std::string& words = "") {
    return error_of([&] { import(files, words); });
  }

  /// `settings` is "key=value ...", each as run.yaml would show it; "key=" is one that must be left open.
  void expect(const std::string& settings) {
    const std::vector<Setting> all = settings_of(run.config);
    for (const std::string& pair : split(settings, ' ')) {
      const std::string key = pair.substr(0, pair.find('='));
      std::string shown = run.origins.contains(key) ? std::ranges::find(all, key, &Setting::key)->field.show() : "";
      std::erase_if(shown, [](char letter) { return letter == ' ' || letter == '"'; });
      EXPECT_EQ(fmt::format("{}={}", key, shown), pair);
    }
  }

  std::string remarks() const { return join(run.remarks, "\n"); }

  ScratchFolder folder;
  ImportPurpose purpose = ImportPurpose::show;
  RunFile run;
};

}  // namespace keel::testing
