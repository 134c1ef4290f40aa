#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace keel {

struct GenerationOptions {
  std::string prompt;
  std::vector<std::string> images;
  std::vector<std::string> videos;
  std::int64_t max_tokens = 100;
  double temperature = 0;  ///< 0 always takes the likeliest token.
  std::int64_t seed = 0;
  bool echo = false;  ///< The result starts with the prompt.
};

}  // namespace keel
