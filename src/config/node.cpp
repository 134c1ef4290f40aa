#include "config/node.h"

#include <yaml-cpp/depthguard.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <sstream>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "config/scalars.h"

namespace keel {
namespace {

// Aliases let a short file stand for a huge or an endless tree.
constexpr int most_values = 1'000'000;
constexpr int most_depth = 100;

/// yaml-cpp never moves past a comma between documents, and reads empty ones there for ever.
class ProgressCheck final : public YAML::EventHandler {
 public:
  explicit ProgressCheck(const std::string& origin) : origin_(origin) {}

  void OnDocumentStart(const YAML::Mark& mark) override {
    if (std::exchange(start_, mark.pos) == mark.pos)
      throw bad_input("{}:{}: a comma or other mark stands outside any value. Remove it.", origin_, mark.line + 1);
  }
  void OnDocumentEnd() override {}
  void OnNull(const YAML::Mark&, YAML::anchor_t) override {}
  void OnAlias(const YAML::Mark&, YAML::anchor_t) override {}
  void OnScalar(const YAML::Mark&, const std::string&, YAML::anchor_t, const std::string&) override {}
  void OnSequenceStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnSequenceEnd() override {}
  void OnMapStart(const YAML::Mark&, const std::string&, YAML::anchor_t, YAML::EmitterStyle::value) override {}
  void OnMapEnd() override {}

 private:
  const std::string& origin_;
  int start_ = -1;
};

std::vector<YAML::Node> load_documents(const std::string& text, const std::string& origin) {
  std::istringstream stream(text);
  YAML::Parser parser(stream);
  for (ProgressCheck check(origin); parser.HandleNextDocument(check);) continue;
  return YAML::LoadAll(text);
}

class Converter {
 public:
  explicit Converter(const std::string& origin) : origin_(origin) {}

  Node convert(const YAML::Node& yaml, int depth) {
    Node node{.line = yaml.Mark().line + 1};
    if (++values_ > most_values || depth > most_depth) {
      throw bad_input("{}:{}: the file nests deeper than {} levels or expands to over {} values. Check its anchors.",
                      origin_, node.line, most_depth, with_commas(most_values));
    }
    if (yaml.IsScalar()) {
      node.kind = Node::Kind::scalar;
      node.text = yaml.Scalar();
      node.is_quoted = yaml.Tag() == "!";
    } else if (yaml.IsSequence()) {
      node.kind = Node::Kind::list;
      for (const YAML::Node& item : yaml) node.items.push_back(convert(item, depth + 1));
    } else if (yaml.IsMap()) {
      node.kind = Node::Kind::map;
      add_members(node, yaml, depth);
    }
    return node;
  }

 private:
  void add_members(Node& map, const YAML::Node& yaml, int depth) {
    std::vector<Node> merged;
    for (const auto& entry : yaml) {
      if (map.items.size() + merged.size() >= most_keys)
        throw bad_input("{}:{}: a section has over {} keys. Check that this is a config file.", origin_, map.line,
                        most_keys);
      Node member = convert(entry.second, depth + 1);
      member.key = entry.first.Scalar();
      member.line = entry.first.Mark().line + 1;
      if (member.key == "<<") {
        for (const Node& source : member.is_list() ? member.items : std::vector{member}) {
          if (!source.is_map())
            throw bad_input("{}:{}: `<<` must merge a section, but is {}.", origin_, member.line, describe(source));
          merged.insert(merged.end(), source.items.begin(), source.items.end());
        }
      } else if (const Node* earlier = map.find(member.key)) {
        throw bad_input("{0}:{1}: `{2}` is already set at {0}:{3}. Keep one.", origin_, member.line,
                        printable(member.key), earlier->line);
      } else {
        map.items.push_back(std::move(member));
      }
    }
    for (const Node& member : merged) {
      if (map.find(member.key) == nullptr) map.items.push_back(member);
    }
  }

  const std::string& origin_;
  int values_ = 0;
};

/// Some causes of a syntax error do not show in an editor.
std::string advice_for(const std::string& text, int line) {
  if (text.starts_with("```")) return "Remove the Markdown fence, which is the lines of backticks";
  const std::vector<std::string> lines = split(text, '\n');
  for (int index = std::min<int>(line, std::ssize(lines) - 1); index >= std::max(0, line - 1); --index) {
    if (lines[index].find("\xC2\xA0") != std::string::npos)
      return "Replace the non-breaking space there with a plain one";
    if (lines[index].find('\t') < lines[index].find_first_not_of(" \t")) return "Indent with spaces, not tabs";
  }
  return "Check the indentation, brackets and quotes there";
}

std::string in_quotes(const std::string& text) {
  std::string result = "\"";
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') result += '\\';
    const bool is_control = static_cast<unsigned char>(letter) < 0x20;
    result += letter == '\n' ? "\\n" : is_control ? fmt::format("\\u{:04x}", letter) : std::string(1, letter);
  }
  return result + '"';
}

std::string scalar_to_json(const Node& node) {
  if (node.is_quoted) return in_quotes(node.text);
  std::string word = lower_case(node.text);
  if (word == "true" || word == "false") return word;
  const std::optional<double> real = parse_real(node.text);
  if (!real) return in_quotes(node.text);
  const std::optional<std::int64_t> integer = parse_integer(node.text);
  const bool is_whole = integer && word.find_first_of(".e") == std::string::npos;
  const std::string number = is_whole ? std::to_string(*integer) : show_real(*real);
  return is_whole || number.find('.') != std::string::npos ? number : number + ".0";
}

}  // namespace

const Node* Node::find(std::string_view name) const {
  const auto found = std::ranges::find(items, name, &Node::key);
  return is_map() && found != items.end() ? &*found : nullptr;
}

Node& Node::set(const std::string& name, Node value) {
  value.key = name;
  const auto found = std::ranges::find(items, name, &Node::key);
  (found == items.end() ? items.emplace_back() : *found) = std::move(value);
  return *this;
}

Node parse_yaml(std::string text, const std::string& origin) {
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');
  try {
    std::vector<YAML::Node> documents;
    for (const YAML::Node& document : load_documents(text, origin)) {
      if (!document.IsNull()) documents.push_back(document);
    }
    if (documents.size() > 1) {
      throw bad_input(
          "{}:{}: a second YAML document starts here. Give each its own file, or remove the `---` before it.", origin,
          documents[1].Mark().line + 1);
    }
    return documents.empty() ? Node() : Converter(origin).convert(documents[0], 0);
  } catch (const YAML::DeepRecursion& error) {
    throw bad_input("{}:{}: the file nests deeper than {} levels. Check its brackets.", origin, error.mark.line + 1,
                    most_depth);
  } catch (const YAML::Exception& error) {
    throw bad_input("{}:{}: this is not valid YAML: {}. {}.", origin, error.mark.line + 1, printable(error.msg),
                    advice_for(text, error.mark.line));
  }
}

std::string to_json(const Node& node) {
  if (node.is_null()) return "null";
  if (node.is_scalar()) return scalar_to_json(node);
  std::vector<std::string> parts;
  parts.reserve(node.items.size());
  for (const Node& item : node.items)
    parts.push_back((node.is_map() ? in_quotes(item.key) + ": " : "") + to_json(item));
  return node.is_map() ? "{" + join(parts, ", ") + "}" : "[" + join(parts, ", ") + "]";
}

std::string describe(const Node& node) {
  if (node.is_null()) return "empty";
  if (node.is_map()) return "a section";
  return node.is_list() ? printable(to_json(node)) : "`" + printable(node.text) + "`";
}

}  // namespace keel
