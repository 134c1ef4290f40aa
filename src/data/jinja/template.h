#pragma once

#include "data/jinja/value.h"

// Jinja, set up as transformers sets it up for chat templates. Faults are bad input, and their messages are clauses for
// the caller to complete, which end with the template's line.
namespace keel::jinja {

struct Program;

struct Rendered {
  std::string text;
  /// The bytes at which each {% generation %} block begins and ends.
  std::vector<std::pair<std::size_t, std::size_t>> generations;
};

/// Any number of threads may render one at once.
class Template {
 public:
  explicit Template(std::string_view source);

  /// Of two variables with one name, the later counts. strftime_now() gives a fixed moment, so that a run always has
  /// the same tokens, unless `keel_now` holds the Unix seconds.
  Rendered render(const Members& variables) const;

  bool has_generation_marks() const;
  /// Whether a variable, an attribute or a text constant is exactly that word.
  bool mentions(std::string_view word) const;

 private:
  std::shared_ptr<const Program> program_;
};

}  // namespace keel::jinja
