#include "tokenizer/steps/pre_tokenizer.h"

#include "tokenizer/bpe/byte_alphabet.h"
#include "tokenizer/steps/normalizer.h"
#include "tokenizer/steps/pattern.h"

namespace keel::tokenizer {
namespace {

using Sink = PreTokenizer::Sink;

constexpr std::string_view gpt2_words = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

/// What becomes of a delimiter.
enum class Behavior { removed, isolated, merged_with_previous, merged_with_next, contiguous };

Behavior read_behavior(const JsonNode& node) {
  const std::string_view name = node.text();
  if (name == "Removed") return Behavior::removed;
  if (name == "Isolated") return Behavior::isolated;
  if (name == "MergedWithPrevious") return Behavior::merged_with_previous;
  if (name == "MergedWithNext") return Behavior::merged_with_next;
  if (name == "Contiguous") return Behavior::contiguous;
  node.unsupported("behavior", name, "Removed, Isolated, MergedWithPrevious, MergedWithNext and Contiguous");
}

bool stay_together(Behavior behavior, bool left_is_delimiter, bool right_is_delimiter) {
  if (behavior == Behavior::contiguous) return left_is_delimiter == right_is_delimiter;
  if (behavior == Behavior::merged_with_previous) return !left_is_delimiter && right_is_delimiter;
  return behavior == Behavior::merged_with_next && left_is_delimiter && !right_is_delimiter;
}

// The matches are the delimiters, or with `invert` the stretches between them are.
PreTokenizer::Step split_step(Pattern pattern, Behavior behavior, bool invert = false) {
  return [pattern = std::move(pattern), behavior, invert](const TextView& text, const Sink& sink) {
    Match piece{0, 0};
    bool after_delimiter = false;
    const auto finish_piece = [&] {
      const bool is_removed = behavior == Behavior::removed && after_delimiter;
      if (piece.begin < piece.end && !is_removed) sink(text.slice(piece.begin, piece.end));
      piece.begin = piece.end;
    };
    const auto advance_to = [&](std::size_t end, bool is_delimiter) {
      if (!stay_together(behavior, after_delimiter, is_delimiter)) finish_piece();
      piece.end = end;
      after_delimiter = is_delimiter;
    };
    for (const Match& match : pattern(text.text())) {
      if (piece.end < match.begin) advance_to(match.begin, invert);
      advance_to(match.end, !invert);
    }
    if (piece.end < text.size()) advance_to(text.size(), invert);
    finish_piece();
  };
}

PreTokenizer::Step prefix_step(std::string prefix, bool only_at_start) {
  return [prefix = std::move(prefix), only_at_start](const TextView& text, const Sink& sink) {
    const bool is_due = !text.text().starts_with(prefix) && (!only_at_start || text.origin(0).is_first);
    if (is_due) {
      sink(with_prefix(prefix, text).view());
    } else {
      sink(text);
    }
  };
}

PreTokenizer::Step replace_spaces_step(std::string replacement) {
  return [space = literal_pattern(" "), replacement = std::move(replacement)](const TextView& text, const Sink& sink) {
    sink(replace_matches(text, space, replacement).view());
  };
}

void spell_bytes(const TextView& text, const Sink& sink) {
  TextBuffer spelled;
  for (std::size_t at = 0; at < text.size(); ++at) spelled.append(spell_byte(text.text()[at]), text.origin(at));
  sink(spelled.view());
}

PreTokenizer::Step read_splitter(const JsonNode& node) {
  const std::string_view type = node.type();
  if (type == "Split") {
    return split_step(read_pattern(node.at("pattern")), read_behavior(node.at("behavior")), node.flag("invert", false));
  }
  if (type == "Digits") {
    const bool is_individual = node.flag("individual_digits", false);
    return split_step(character_pattern(is_numeric), is_individual ? Behavior::isolated : Behavior::contiguous);
  }
  if (type == "Punctuation") {
    const auto behavior = node.find("behavior");
    return split_step(character_pattern(is_punctuation), behavior ? read_behavior(*behavior) : Behavior::isolated);
  }
  if (type == "Whitespace") {
    const std::string runs = "[" + word_characters + "]+|[^" + word_characters + "\\s]+";
    return split_step(regex_pattern(runs), Behavior::removed, true);
  }
  if (type == "WhitespaceSplit") return split_step(character_pattern(is_white_space), Behavior::removed);
  if (type == "CharDelimiterSplit") {
    return split_step(literal_pattern(node.at("delimiter").character()), Behavior::removed);
  }
  node.unsupported("pre-tokenizer", type,
                   "ByteLevel, Metaspace, Split, Digits, Punctuation, Whitespace, WhitespaceSplit, "
                   "CharDelimiterSplit and BertPreTokenizer");
}

}  // namespace

Metaspace::Metaspace(const JsonNode& node) : replacement(node.at("replacement").character()) {
  const auto scheme = node.find("prepend_scheme");
  // Older files have only add_prefix_space.
  const std::string_view name = scheme ? scheme->text() : node.flag("add_prefix_space", true) ? "always" : "never";
  if (name == "first") {
    prepend = Prepend::first;
  } else if (name == "never") {
    prepend = Prepend::never;
  } else if (name != "always") {
    node.unsupported("prepend_scheme", name, "always, first and never");
  }
  if (prepend != Prepend::never && !node.flag("add_prefix_space", true)) {
    node.malformed("add_prefix_space contradicts prepend_scheme");
  }
}

PreTokenizer::PreTokenizer(const std::optional<JsonNode>& component) {
  const std::vector<JsonNode> nodes = flatten_sequence(component, "pretokenizers");
  for (const JsonNode& node : nodes) add_steps(node);
  yields_bytes_ = !nodes.empty() && nodes.back().type() == "ByteLevel";
  if (yields_bytes_) steps_.pop_back();
}

void PreTokenizer::add_steps(const JsonNode& node) {
  if (node.type() == "ByteLevel") {
    if (node.flag("add_prefix_space", true)) steps_.push_back(prefix_step(" ", false));
    if (node.flag("use_regex", true)) steps_.push_back(split_step(regex_pattern(gpt2_words), Behavior::isolated));
    steps_.emplace_back(spell_bytes);
  } else if (node.type() == "Metaspace") {
    const Metaspace metaspace(node);
    steps_.push_back(replace_spaces_step(metaspace.replacement));
    if (metaspace.prepend != Metaspace::Prepend::never) {
      steps_.push_back(prefix_step(metaspace.replacement, metaspace.prepend == Metaspace::Prepend::first));
    }
    if (node.flag("split", true)) {
      steps_.push_back(split_step(literal_pattern(metaspace.replacement), Behavior::merged_with_next));
    }
  } else if (node.type() == "BertPreTokenizer") {
    steps_.push_back(split_step(character_pattern(is_white_space), Behavior::removed));
    steps_.push_back(split_step(character_pattern(is_punctuation), Behavior::isolated));
  } else {
    steps_.push_back(read_splitter(node));
  }
}

void PreTokenizer::run_from(std::size_t index, const TextView& text, const Sink& take_word) const {
  if (index == steps_.size()) {
    take_word(text);
  } else if (index + 1 == steps_.size()) {
    steps_[index](text, take_word);
  } else {
    steps_[index](text, [&](const TextView& piece) { run_from(index + 1, piece, take_word); });
  }
}

}  // namespace keel::tokenizer
