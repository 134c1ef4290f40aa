#pragma once

#include <map>
#include <optional>

#include "data/chat/named/named_templates.h"

namespace keel {

using TemplateParts = std::map<std::string, std::string>;

/// What parts cannot say.
struct TemplateManners {
  std::optional<std::string> default_system;
  bool trims = false;
  /// Each message and end token is tokenised apart, an answer's whole part is labelled, and an empty system message
  /// is none.
  bool in_pieces = false;
};

/// The texts and the placeholders, such as "{eos}", in order.
std::vector<std::string> split_at_placeholders(const std::string& part);

/// Checks the parts that docs/reference/templates.md describes, and writes them as Jinja.
NamedTemplate template_from_parts(const TemplateParts& parts, const TemplateManners& manners = {},
                                  const ChatTokens* tokens = nullptr);

}  // namespace keel
