#pragma once

#include <optional>
#include <string>
#include <vector>

namespace keel {

struct Turn {
  std::string prompt;
  std::string answer;
  std::string reasoning;   ///< The answer's "reasoning_content".
  bool is_trained = true;  ///< False if the answer has "weight": 0.
};

struct Conversation {
  std::optional<std::string> system;
  std::vector<Turn> turns;
};

}  // namespace keel
