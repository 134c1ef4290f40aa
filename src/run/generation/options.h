#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace keel {

struct GenerationOptions {
  std::string prompt;
  std::map<std::string, std::vector<std::string>> side_inputs;  ///< Their paths, by modality.
  std::optional<std::string> system;
  std::optional<std::string> tools;  ///< A JSON file.
  std::int64_t max_tokens = 100;
  double temperature = 0;  ///< 0 always takes the likeliest token.
  std::int64_t seed = 0;
  bool echo = false;  ///< The result starts with the prompt.
  bool raw = false;   ///< No chat template is applied.
};

}  // namespace keel
