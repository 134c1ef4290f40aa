#pragma once

#include <optional>
#include <string>

#include "base/files.h"
#include "config/run_config.h"

namespace keel {

/// The settings that make a run's chat template.
struct TemplateSettings {
  TemplateConfig choice;
  ConfigFields kwargs;
  std::optional<std::string> system;
};

struct TemplateSource {
  std::string jinja;
  std::string origin;  ///< Its file, or its setting.
};

/// The template among the tokenizer's files, as transformers chooses it; empty if there is none.
std::optional<TemplateSource> find_model_template(const fs::path& tokenizer_path);

/// The template with the settings' variables and system message as its defaults, so that an exported model renders
/// conversations as it was trained on them. Unless it `takes_text`, the message is a list of parts.
std::string with_defaults(const std::string& jinja, const TemplateSettings& settings, bool takes_text);

/// The template, printing `bare` in place of `opening` where a conversation has no system message.
std::string with_opening(const std::string& jinja, std::string_view opening, std::string_view bare);

/// The text as a string in Jinja.
std::string jinja_string(std::string_view text);

}  // namespace keel
