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

/// All before the first prompt, if that holds a default system message.
struct DefaultOpening {
  std::string head;  ///< Up to the first date in it.
  std::string tail;  ///< After the last; empty if it has none.
  std::string bare;  ///< What is left of it without that message.
};

/// The template, printing the bare opening where a conversation has no system message.
std::string with_opening(const std::string& jinja, const DefaultOpening& opening);

/// The text as a string in Jinja.
std::string jinja_string(std::string_view text);

}  // namespace keel
