#include "tokenizer/steps/decoder.h"

#include <charconv>

#include "base/text.h"
#include "tokenizer/bpe/byte_alphabet.h"
#include "tokenizer/steps/normalizer.h"
#include "tokenizer/steps/pattern.h"
#include "tokenizer/steps/pre_tokenizer.h"

namespace keel::tokenizer {
namespace {

using Tokens = Decoder::Tokens;

void fuse(Tokens& tokens) { tokens = {join(tokens, "")}; }

void decode_byte_level(Tokens& tokens) {
  std::string bytes;
  for (const std::string& token : tokens) bytes += spelled_bytes(token).value_or(token);
  tokens = {repair_utf8(bytes)};
}

// The byte of a token such as <0x0A>.
std::optional<char> fallback_byte(std::string_view token) {
  if (token.size() != 6 || !token.starts_with("<0x") || !token.ends_with('>')) return std::nullopt;
  unsigned char byte = 0;
  if (std::from_chars(&token[3], &token[5], byte, 16).ptr != &token[5]) return std::nullopt;
  return static_cast<char>(byte);
}

void decode_byte_fallback(Tokens& tokens) {
  Tokens decoded;
  std::string run;
  const auto finish_run = [&] {
    // One bad byte spoils its whole run, as in the library.
    if (valid_utf8_length(run) < run.size()) {
      decoded.insert(decoded.end(), run.size(), std::string(replacement_character));
    } else if (!run.empty()) {
      decoded.push_back(run);
    }
    run.clear();
  };
  for (std::string& token : tokens) {
    if (const auto byte = fallback_byte(token)) {
      run += *byte;
      continue;
    }
    finish_run();
    decoded.push_back(std::move(token));
  }
  finish_run();
  tokens = std::move(decoded);
}

/// Where a marker for a word's edge becomes nothing instead of a space.
enum class SilentIn { none, first_token, last_token };

Decoder::Step replace_step(Pattern pattern, std::string_view replacement, SilentIn silent_in) {
  return [pattern = std::move(pattern), content = std::string(replacement), silent_in](Tokens& tokens) {
    for (std::size_t i = 0; i < tokens.size(); ++i) {
      const bool is_silent = (silent_in == SilentIn::first_token && i == 0) ||
                             (silent_in == SilentIn::last_token && i + 1 == tokens.size());
      const TextBuffer replaced = replace_matches(TextView(tokens[i]), pattern, is_silent ? "" : content);
      tokens[i] = replaced.view().text();
    }
  };
}

Decoder::Step strip_step(std::string_view character, int from_start, int from_end) {
  return [content = std::string(character), from_start, from_end](Tokens& tokens) {
    for (std::string& token : tokens) {
      std::string_view kept = token;
      for (int i = 0; i < from_start && kept.starts_with(content); ++i) kept.remove_prefix(content.size());
      for (int i = 0; i < from_end && kept.ends_with(content); ++i) kept.remove_suffix(content.size());
      token = std::string(kept);
    }
  };
}

Decoder::Step read_decoding_step(const JsonNode& node) {
  const std::string_view type = node.type();
  if (type == "ByteLevel") return decode_byte_level;
  if (type == "ByteFallback") return decode_byte_fallback;
  if (type == "Fuse") return fuse;
  if (type == "Strip")
    return strip_step(node.at("content").character(), node.at("start").index(), node.at("stop").index());
  if (type == "Replace")
    return replace_step(read_pattern(node.at("pattern")), node.at("content").text(), SilentIn::none);
  if (type == "BPEDecoder") return replace_step(literal_pattern(node.at("suffix").text()), " ", SilentIn::last_token);
  if (type == "Metaspace") {
    const Metaspace metaspace(node);
    const SilentIn silent_in = metaspace.prepend == Metaspace::Prepend::never ? SilentIn::none : SilentIn::first_token;
    return replace_step(literal_pattern(metaspace.replacement), " ", silent_in);
  }
  node.unsupported("decoder", type, "ByteLevel, ByteFallback, Metaspace, Replace, Strip, Fuse and BPEDecoder");
}

}  // namespace

Decoder::Decoder(const std::optional<JsonNode>& component) : separator_(component ? "" : " ") {
  for (const JsonNode& node : flatten_sequence(component, "decoders")) steps_.push_back(read_decoding_step(node));
}

std::string Decoder::decode(Tokens tokens) const {
  for (const Step& step : steps_) step(tokens);
  return join(tokens, separator_);
}

}  // namespace keel::tokenizer
