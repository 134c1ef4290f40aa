#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "config/run_config.h"

namespace keel {

/// A kind of file that records and prompts may name beside their text. It is known whatever the model, so that one
/// which cannot take such a file refuses it by name.
struct Modality {
  /// A record's field, also with a plural s; the type of a message's part; and the flag of `keel generate`.
  std::string_view name;
  std::string_view article;
  /// The token cache stores it, so it never changes.
  std::int32_t number = 0;
  std::string_view tower_setting;  ///< What gives a model of text alone the means to take it.
  std::string_view folder_setting;
  std::optional<std::string> DataConfig::* folder = nullptr;  ///< That setting: where paths start.
  std::string_view processor_setting;
  ConfigFields DataConfig::* processor = nullptr;  ///< That setting: changes to the model's processor.

  /// What stands for a file in a text.
  std::string placeholder() const { return "<" + std::string(name) + ">"; }
  /// What stands for it among token ids, until its own tokens are counted in. The numbering is LLaVA's.
  std::int32_t marker() const { return -200 - number; }
};

/// All of them, in the order in which their placeholders lead a prompt that has none.
std::span<const Modality> modalities();

// Null if there is none.
const Modality* modality_named(std::string_view name);
const Modality* modality_numbered(std::int64_t number);

bool is_marker(std::int64_t id);

/// For messages: all of them, each as `pattern` has it, the last after `conjunction`. The pattern may hold {name},
/// {article} and {folder_setting}.
std::string list_modalities(std::string_view pattern, std::string_view conjunction = "or");

}  // namespace keel
