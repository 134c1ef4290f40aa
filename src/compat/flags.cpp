#include "compat/flags.h"

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace keel {
namespace {

Node value_of(std::vector<Node> values) {
  if (values.empty()) return Node::scalar("true");
  if (values.size() > 1) return Node::list(std::move(values));
  // Trainer takes sections, such as lr_scheduler_kwargs, as JSON.
  if (values[0].text.starts_with('{')) return parse_yaml(values[0].text, "`" + printable(values[0].text) + "`");
  return values[0].text == "None" ? Node() : values[0];
}

}  // namespace

std::vector<Node> split_command_line(const std::string& text, const std::string& origin) {
  std::vector<Node> words;
  bool in_word = false;
  char quote = 0;
  int line = 1;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == '\n') ++line;
    const bool continues_line = letter == '\\' && text.find_first_not_of(" \t\r", i + 1) == text.find('\n', i);
    if (quote == 0 && (std::isspace(static_cast<unsigned char>(letter)) != 0 || continues_line)) {
      in_word = false;
    } else if (letter == '#' && !in_word) {
      i = std::min(text.find('\n', i), text.size()) - 1;
    } else if (letter == '$' && quote != '\'') {
      throw bad_input(
          "{}:{}: keel does not expand shell variables. Write the value, or pass the flags on the command line.",
          origin, line);
    } else {
      if (!std::exchange(in_word, true)) words.push_back({.kind = Node::Kind::scalar, .line = line});
      if (letter == quote || (quote == 0 && (letter == '"' || letter == '\''))) {
        quote = quote == 0 ? letter : '\0';
      } else {
        words.back().text += letter;
      }
    }
  }
  if (quote != 0) throw bad_input("{}:{}: a quote is not closed. Close it.", origin, words.back().line);
  return words;
}

Node read_flags(const std::vector<Node>& words) {
  const auto is_flag = [](const Node& word) { return word.text.starts_with("--"); };
  Node flags = Node::map();
  for (auto flag = words.begin(); flag != words.end();) {
    const auto next = std::find_if(flag + 1, words.end(), is_flag);
    std::vector<Node> values(flag + 1, next);
    const std::size_t equals = flag->text.find('=');
    if (equals != std::string::npos) values.insert(values.begin(), Node::scalar(flag->text.substr(equals + 1)));
    std::string name = flag->text.substr(0, equals).substr(2);
    std::ranges::replace(name, '-', '_');
    Node value = value_of(std::move(values));
    value.line = flag->line;
    flags.set(name, std::move(value));
    flag = next;
  }
  return flags;
}

}  // namespace keel
