#include "data/jinja/syntax/lexer.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

#include "base/text.h"
#include "data/jinja/python/characters.h"

namespace keel::jinja {
namespace {

/// Every line ends with "\n", but the last with nothing.
std::string with_plain_line_ends(std::string_view source) {
  std::string plain;
  for (std::size_t at = 0; at < source.size(); ++at) {
    if (!source.substr(at).starts_with("\r\n")) plain += source[at] == '\r' ? '\n' : source[at];
  }
  if (plain.ends_with('\n')) plain.pop_back();
  return plain;
}

bool is_name_character(char32_t code) { return code == '_' || is_letter(code) || is_digit(code); }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(with_plain_line_ends(source)), rest_(source_) {}

  std::vector<Token> run() {
    while (!rest_.empty()) read_data_and_tag();
    add(Token::Kind::end);
    return std::move(tokens_);
  }

 private:
  void add(Token::Kind kind, std::string_view spelling = "", Value value = {}) {
    tokens_.push_back({kind, line_, std::string(spelling), std::move(value)});
  }

  std::string_view take(std::size_t size) {
    const std::string_view taken = rest_.substr(0, size);
    line_ += static_cast<int>(std::ranges::count(taken, '\n'));
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool take_if(std::string_view start) { return rest_.starts_with(start) && !take(start.size()).empty(); }
  void skip_spaces() { take(rest_.size() - drop_first_while(rest_, is_space).size()); }

  /// Takes the text up to the tag at `at`, less the white space that the tag removes, and then the tag's opening.
  void read_data(std::size_t at) {
    const bool starts_line = rest_.size() == source_.size() || source_[source_.size() - rest_.size() - 1] == '\n';
    std::string_view data = take(at);
    const bool is_block = !rest_.empty() && take(2) != "{{";
    if (take_if("-")) {
      data = drop_last_while(data, is_space);
    } else if (!take_if("+") && is_block) {
      const std::size_t last_line = data.rfind('\n') + 1;
      if ((last_line > 0 || starts_line) && strip_spaces(data.substr(last_line)).empty())
        data = data.substr(0, last_line);
    }
    if (!data.empty()) add(Token::Kind::data, "", text(std::string(data)));
  }

  /// Takes a tag's closing, if it is next, and the white space that it removes.
  bool take_closing(const std::string& closing, bool trims_line_end) {
    if (take_if('-' + closing)) {
      skip_spaces();
      return true;
    }
    if (closing != "}}" && take_if('+' + closing)) return true;
    if (!take_if(closing)) return false;
    if (trims_line_end) take_if("\n");
    return true;
  }

  /// Whether the inside of a tag is that one word.
  static bool holds_only(std::string_view inside, std::string_view word) {
    if (inside.starts_with('-') || inside.starts_with('+')) inside.remove_prefix(1);
    inside = drop_first_while(inside, is_space);
    if (!inside.starts_with(word)) return false;
    inside = drop_first_while(inside.substr(word.size()), is_space);
    return inside.starts_with("%}") || inside.starts_with("-%}") || (word != "raw" && inside.starts_with("+%}"));
  }

  void take_word_tag(std::string_view word, bool trims_line_end) {
    skip_spaces();
    take(word.size());
    skip_spaces();
    take_closing("%}", trims_line_end);
  }

  void read_raw() {
    take_word_tag("raw", false);
    std::size_t at = rest_.find("{%");
    while (at != rest_.npos && !holds_only(rest_.substr(at + 2), "endraw")) at = rest_.find("{%", at + 1);
    if (at == rest_.npos) throw at_line("a raw block has no end", line_);
    read_data(at);
    take_word_tag("endraw", true);
  }

  void read_comment() {
    const std::size_t end = rest_.find("#}");
    if (end == rest_.npos) throw at_line("a comment has no end", line_);
    take(end > 0 && (rest_[end - 1] == '-' || rest_[end - 1] == '+') ? end - 1 : end);
    take_closing("#}", true);
  }

  void read_data_and_tag() {
    std::size_t at = 0;
    const auto opens_tag = [&] {
      return at + 1 < rest_.size() && std::string_view("{%#").find(rest_[at + 1]) != rest_.npos;
    };
    while ((at = rest_.find('{', at)) != rest_.npos && !opens_tag()) ++at;
    if (at == rest_.npos) return read_data(rest_.size());
    const char kind = rest_[at + 1];
    const bool is_raw = kind == '%' && holds_only(rest_.substr(at + 2), "raw");
    read_data(at);
    if (is_raw) return read_raw();
    if (kind == '#') return read_comment();
    const bool is_block = kind == '%';
    const int first_line = line_;
    add(is_block ? Token::Kind::block_begin : Token::Kind::print_begin);
    open_brackets_ = 0;
    for (skip_spaces(); open_brackets_ > 0 || !take_closing(is_block ? "%}" : "}}", is_block); skip_spaces()) {
      if (rest_.empty()) throw at_line("a tag has no end", first_line);
      read_token();
    }
    tokens_.push_back({is_block ? Token::Kind::block_end : Token::Kind::print_end, tokens_.back().line});
  }

  void read_token() {
    if (has_digit_at(0)) return read_number();
    if (rest_[0] == '"' || rest_[0] == '\'') return read_string();
    const std::size_t name_size = rest_.size() - drop_first_while(rest_, is_name_character).size();
    if (name_size > 0) return add(Token::Kind::name, take(name_size));
    for (const std::string_view symbol : {"**", "//", "==", "!=", "<=", ">="}) {
      if (take_if(symbol)) return add(Token::Kind::symbol, symbol);
    }
    const std::string_view symbol = take(character_offset(rest_, 1));
    if (symbol.find_first_of("+-*/%~<>=.:|,;([{}])") != 0)
      throw at_line(fmt::format("it has an unexpected '{}'", printable(symbol)), line_);
    open_brackets_ += (symbol.find_first_of("([{") == 0) - (symbol.find_first_of(")]}") == 0);
    add(Token::Kind::symbol, symbol);
  }

  bool has_digit_at(std::size_t at) const { return at < rest_.size() && rest_[at] >= '0' && rest_[at] <= '9'; }

  std::string take_digits() {
    std::string digits;
    while (has_digit_at(0) || (rest_.starts_with('_') && has_digit_at(1) && take_if("_"))) digits += take(1);
    return digits;
  }

  /// Takes up to `most` digits of that base, and at least `least`.
  std::int64_t take_in_base(int base, std::size_t least, std::size_t most) {
    std::uint64_t number = 0;
    const std::string_view digits = rest_.substr(0, most);
    const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), number, base);
    if (error != std::errc() || take(end - rest_.data()).size() < least) throw at_line("a number is malformed", line_);
    return static_cast<std::int64_t>(number);
  }

  void read_number() {
    for (const auto& [prefix, base] : {std::pair{"0x", 16}, {"0X", 16}, {"0o", 8}, {"0O", 8}, {"0b", 2}, {"0B", 2}}) {
      if (take_if(prefix))
        return add(Token::Kind::constant, "", integer(take_in_base(base, 1, base == 16 ? 15 : base == 8 ? 21 : 63)));
    }
    // In `a.0.1` the numbers are indices.
    const bool is_index = tokens_.back().spelling == ".";
    std::string digits = take_digits();
    const std::size_t whole = digits.size();
    const auto take_part = [&](std::string_view start) {
      if (!is_index && has_digit_at(start.size()) && take_if(start)) digits.append(start).append(take_digits());
    };
    for (const std::string_view start : {".", "e", "E", "e-", "E-", "e+", "E+"}) take_part(start);
    add(Token::Kind::constant, "",
        digits.size() == whole ? integer_from_digits(digits) : real(std::strtod(digits.c_str(), nullptr)));
  }

  void read_escape(std::string& out) {
    constexpr std::string_view letters = "ntrabfv\\'\"";
    const char letter = rest_[0];
    std::int64_t code = 0;
    if (letters.find(letter) != letters.npos) {
      code = static_cast<unsigned char>("\n\t\r\a\b\f\v\\'\""[letters.find(take(1))]);
    } else if (letter >= '0' && letter <= '7') {
      code = take_in_base(8, 1, 3);
    } else if (letter == 'x' || letter == 'u' || letter == 'U') {
      const std::size_t size = take(1) == "x" ? 2 : letter == 'u' ? 4 : 8;
      code = take_in_base(16, size, size);
    } else if (take_if("\n")) {
      return;
    } else {
      code = letter == 'N' ? stray_byte : '\\';
    }
    if (!is_character(code)) throw at_line("a text has an escape for no known character", line_);
    append_character(out, static_cast<char32_t>(code));
  }

  void read_string() {
    const int first_line = line_;
    const std::string_view quote = take(1);
    std::string out;
    while (!take_if(quote)) {
      if (rest_.size() < 2) throw at_line("a text has no closing quote", first_line);
      if (take_if("\\")) {
        read_escape(out);
      } else {
        out += take(1);
      }
    }
    add(Token::Kind::constant, "", text(std::move(out)));
  }

  const std::string source_;
  std::string_view rest_;
  int line_ = 1;
  int open_brackets_ = 0;
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> tokenize(std::string_view source) { return Lexer(source).run(); }

}  // namespace keel::jinja
