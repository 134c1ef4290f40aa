#pragma once

#include <map>
#include <string>
#include <vector>

#include "config/fields.h"
#include "config/run_file.h"

namespace keel {

/// Whether a run may be resumed with another value. For one that `steers` it, that takes `train.allow_changes`.
enum class OnResume { fixed, steers, free };

struct Setting {
  std::string key;
  Field field;
  OnResume on_resume;
  std::string help;
};

/// Every setting, bound to `config`. Parsing, run.yaml and the reference page all derive from this list.
std::vector<Setting> settings_of(RunConfig& config);

/// As a run file spells it.
std::string precision_name(Precision precision);

/// Every setting, as a run file.
std::string to_yaml(RunConfig config);

/// The settings that were given, in their sections.
Node given_settings(const RunFile& run);

/// The settings that make a run the run it is, by key.
std::map<std::string, std::string> fixed_settings(RunConfig config);

/// The keys among those that steer it.
std::vector<std::string> steering_settings();

/// The table of settings, in Markdown.
std::string settings_reference();

}  // namespace keel
