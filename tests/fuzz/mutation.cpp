#include "mutation.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstring>
#include <string_view>
#include <vector>

#include "base/random.h"

namespace keel::fuzz {
namespace {

constexpr auto odd_values = std::to_array<std::string_view>({"0",
                                                             "1",
                                                             "2",
                                                             "3",
                                                             "-1",
                                                             "0.5",
                                                             "1e-320",
                                                             "1e308",
                                                             "65536",
                                                             "1073741824",
                                                             "2147483647",
                                                             "2147483648",
                                                             "1152921504606846976",
                                                             "9223372036854775807",
                                                             "-9223372036854775808",
                                                             "18446744073709551616",
                                                             ".nan",
                                                             "true",
                                                             "false",
                                                             "null",
                                                             "[]",
                                                             "{}",
                                                             "[[0]]",
                                                             R"({"type": 0})",
                                                             R"("")",
                                                             R"("auto")",
                                                             R"("\u0000")",
                                                             R"("{}")",
                                                             R"("../x")",
                                                             "\"\xE4\xB8\xAD\"",
                                                             "\xFF"});

constexpr auto odd_numbers =
    std::to_array<std::int64_t>({0, 1, -1, 255, 1 << 16, INT32_MAX, INT32_MIN, 1LL << 61, INT64_MAX, INT64_MIN});

struct Stretch {
  std::size_t at = 0;
  std::size_t size = 0;
};

bool is_in_word(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_' || c == '.' || c == '-'; }

/// The words, quoted texts and bracketed groups. With `values_only`, not those that a colon follows.
std::vector<Stretch> find_parts(std::string_view text, bool values_only) {
  std::vector<Stretch> parts;
  std::vector<std::size_t> open;
  for (std::size_t at = 0, end = 1; at < text.size(); at = end++) {
    const char c = text[at];
    if (c == '{' || c == '[') open.push_back(at);
    if ((c == '}' || c == ']') && !open.empty()) {
      parts.push_back({open.back(), end - open.back()});
      open.pop_back();
    }
    if (c == '"') {
      while (end < text.size() && text[end] != '"') end += text[end] == '\\' ? 2 : 1;
      end = std::min(end + 1, text.size());
    } else if (is_in_word(c)) {
      while (end < text.size() && is_in_word(text[end])) ++end;
    } else {
      continue;
    }
    if (!values_only || !text.substr(end).starts_with(':')) parts.push_back({at, end - at});
  }
  return parts;
}

Stretch line_around(std::string_view text, std::size_t at) {
  const std::size_t begin = at == 0 ? 0 : text.rfind('\n', at - 1) + 1;
  return {begin, std::min(text.find('\n', at), text.size() - 1) + 1 - begin};
}

void edit_once(std::string& text, std::uint64_t key) {
  std::uint64_t draws = 0;
  const auto below = [&](std::size_t count) { return subkey(key, draws++) % count; };
  const std::size_t at = below(text.size());
  const bool is_binary = text.find('\0') != std::string::npos;
  const std::vector<Stretch> parts = find_parts(text, below(4) > 0);
  if (!parts.empty() && below(is_binary ? 20 : 4) < 3) {
    const Stretch other = parts[below(parts.size())];
    const Stretch part = parts[below(parts.size())];
    text.replace(part.at, part.size,
                 below(3) == 0 ? text.substr(other.at, other.size) : std::string(odd_values[below(odd_values.size())]));
    return;
  }
  const Stretch line = line_around(text, at);
  switch (below(is_binary ? 12 : 6)) {
    case 0:
      text.erase(line.at, line.size);
      break;
    case 1:
      text.insert(line.at, text.substr(line.at, line.size));
      break;
    case 2:
      text.erase(at, below(2) == 0 ? 1 : std::string::npos);
      break;
    case 3:
      text.insert(at, 1, std::string_view("{}[]\",:\\\n\r\t *&")[below(14)]);
      break;
    case 4:
    case 5:
      text[at] = static_cast<char>(text[at] ^ (1 << below(8)));
      break;
    default:
      std::memcpy(&text[at], &odd_numbers[below(odd_numbers.size())],
                  std::min(std::size_t{1} << below(4), text.size() - at));
  }
}

}  // namespace

std::string mutated(std::string input, std::uint64_t seed) {
  for (std::uint64_t edit = 0; edit <= seed % 3 && !input.empty(); ++edit) edit_once(input, subkey(seed, edit));
  return input;
}

}  // namespace keel::fuzz
