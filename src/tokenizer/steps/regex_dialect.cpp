#include "tokenizer/steps/regex_dialect.h"

#include <pcre2.h>

#include <vector>

#include "tokenizer/unicode.h"

namespace keel::tokenizer {
namespace {

constexpr std::string_view word_members = R"(\p{Alphabetic}\p{M}\p{Nd}\p{Pc})";
// Outside a class, Oniguruma also counts Latin-1's superscripts and fractions.
constexpr std::string_view bare_word_extras = R"(\xB2\xB3\xB9\xBC-\xBE)";

bool is_script(std::string_view name) {
  const std::string probe = "\\p{sc:" + std::string(name) + "}";
  int error = 0;
  PCRE2_SIZE offset = 0;
  pcre2_code* code =
      pcre2_compile(reinterpret_cast<PCRE2_SPTR>(probe.data()), probe.size(), PCRE2_UTF, &error, &offset, nullptr);
  const bool compiles = code != nullptr;
  pcre2_code_free(code);
  return compiles;
}

std::string word_class(bool negated) {
  return std::string(negated ? "[^" : "[").append(word_members).append(bare_word_extras).append("]");
}

std::string word_boundary(bool negated) {
  const std::string word = word_class(false);
  const std::string present = "(?=" + word + ")";
  const std::string absent = "(?!" + word + ")";
  return "(?(?<=" + word + ")" + (negated ? present + "|" + absent : absent + "|" + present) + ")";
}

class Translator {
 public:
  explicit Translator(std::string_view expression) : rest_(expression) {}

  std::string translate() {
    if (take("(?i)")) output_ = "(?i)";
    while (!rest_.empty()) step();
    return output_;
  }

 private:
  bool take(std::string_view prefix) {
    const bool found = rest_.starts_with(prefix);
    if (found) rest_.remove_prefix(prefix.size());
    return found;
  }

  std::string take_bytes(std::size_t count) {
    std::string taken(rest_.substr(0, count));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  std::string take_character() {
    if (rest_.empty()) throw UnusableRegex("an unfinished class or escape");
    return take_bytes(character_end(rest_, 0));
  }

  std::string take_through(char closer) {
    const std::size_t end = rest_.find(closer);
    if (end == std::string_view::npos) throw UnusableRegex("an unclosed {");
    std::string inside = take_bytes(end);
    rest_.remove_prefix(1);
    return inside;
  }

  bool at_interval() const {
    const std::size_t end = rest_.find_first_not_of("0123456789,", 1);
    return rest_.starts_with('{') && end > 1 && end != std::string_view::npos && rest_[end] == '}';
  }

  void step() {
    if (at_interval()) {
      interval();
    } else if (rest_[0] == '*' || rest_[0] == '+' || rest_[0] == '?') {
      output_ += take_character();
    } else if (take("(")) {
      open_group();
    } else if (take(")")) {
      if (open_groups_.empty()) throw UnusableRegex("an unmatched )");
      atom_start_ = open_groups_.back();
      open_groups_.pop_back();
      output_ += ')';
    } else {
      atom_start_ = output_.size();
      output_ += atom();
    }
  }

  std::string atom() {
    if (take("[")) return character_class();
    if (take("\\")) return escape(false);
    if (take("{")) return "\\{";
    return take_character();
  }

  // In Oniguruma, x{1,3}+ is not possessive and x{2}? is not lazy: both repeat the interval.
  void interval() {
    const std::string bounds = take_through('}');
    output_ += bounds + "}";
    if (rest_.starts_with('+') || (rest_.starts_with('?') && bounds.find(',') == std::string::npos)) {
      output_.insert(atom_start_, "(?:");
      output_ += ')';
    }
  }

  void open_group() {
    open_groups_.push_back(output_.size());
    output_ += '(';
    for (const std::string_view kind : {"?:", "?=", "?!", "?<=", "?<!", "?>", "?i:"}) {
      if (!take(kind)) continue;
      output_ += kind;
      return;
    }
    if (rest_.starts_with('?') || rest_.starts_with('*')) throw UnusableRegex("the group (" + take_bytes(2));
  }

  // A class inside a class adds its members to the outer one.
  std::string character_class() {
    std::string result = take("^") ? "[^" : "[";
    if (take("]")) result += "\\]";
    for (int depth = 1; depth > 0;) {
      for (const std::string_view construct : {"&&", "[:", "[^", "[-", "[]"}) {
        if (take(construct)) throw UnusableRegex(std::string(construct) + " inside a class");
      }
      if (take("[")) {
        ++depth;
      } else if (take("]")) {
        if (--depth > 0 && take("-")) result += "\\-";
      } else if (take("-]")) {
        result += "\\-";
        --depth;
      } else if (take("\\")) {
        result += escape(true);
      } else {
        const std::string member = take_character();
        result += member == "^" || member == "." || member == ":" || member == "=" ? "\\" + member : member;
      }
    }
    return result + "]";
  }

  std::string escape(bool in_class) {
    const std::string name = take_character();
    const char letter = name[0];
    // PCRE2's own \s also matches U+180E.
    if (letter == 's') return R"(\p{White_Space})";
    if (letter == 'S') return R"(\P{White_Space})";
    if (letter == 'w') return in_class ? std::string(word_members) : word_class(false);
    if (letter == 'W' && !in_class) return word_class(true);
    if ((letter == 'b' || letter == 'B') && !in_class) return word_boundary(letter == 'B');
    if (letter == 'h') return in_class ? "0-9a-fA-F" : "[0-9a-fA-F]";
    if (letter == 'v') return R"(\x0B)";
    if (letter == 'u') return "\\x{" + take_bytes(4) + "}";
    if (letter == 'x' && take("{")) return "\\x{" + take_through('}') + "}";
    // From \x80 on, Oniguruma means a byte and PCRE2 a character.
    if (letter == 'x' && !rest_.empty() && rest_[0] >= '0' && rest_[0] <= '7') return "\\x";
    if ((letter == 'p' || letter == 'P') && take("{")) return property(name);
    const bool is_alphanumeric = (letter >= '0' && letter <= '9') || ((letter | 0x20) >= 'a' && (letter | 0x20) <= 'z');
    if (is_alphanumeric && std::string_view("tnrfaedDAzZ").find(letter) == std::string_view::npos) {
      throw UnusableRegex("the escape \\" + name + (in_class ? " inside a class" : ""));
    }
    return "\\" + name;
  }

  // To PCRE2 a bare script name also covers the characters that the script shares with others.
  std::string property(const std::string& letter) {
    const std::string opening = "\\" + letter + (take("^") ? "{^" : "{");
    const std::string name = take_through('}');
    return opening + (is_script(name) ? "sc:" : "") + name + "}";
  }

  std::string_view rest_;
  std::string output_;
  std::size_t atom_start_ = 0;
  std::vector<std::size_t> open_groups_;
};

}  // namespace

std::string oniguruma_to_pcre(std::string_view expression) { return Translator(expression).translate(); }

}  // namespace keel::tokenizer
