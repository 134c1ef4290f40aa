#include "data/chat/conversation_encoder.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/text.h"
#include "data/chat/model_template.h"
#include "data/chat/template_parts.h"
#include "data/text_stream.h"
#include "tokenizer/json_node.h"
#include "tokenizer/tokenizer_config.h"

namespace keel {
namespace {

std::optional<fs::path> tokenizer_file(const fs::path& tokenizer_path, std::string_view name) {
  for (const fs::path& file : tokenizer_files(tokenizer_path)) {
    if (file.filename() == name) return file;
  }
  return std::nullopt;
}

ChatTokens spell_tokens(const fs::path& tokenizer_path, const Tokenizer& tokenizer, TokenId end_token) {
  ChatTokens tokens{.tokenizer = &tokenizer, .end = end_token};
  std::optional<fs::path> settings = tokenizer_file(tokenizer_path, "tokenizer_config.json");
  if (!settings) settings = tokenizer_file(tokenizer_path, "special_tokens_map.json");
  const auto config =
      settings ? tokenizer::read_tokenizer_config(settings->parent_path()) : tokenizer::TokenizerConfig{};
  tokens.begin_text = config.begin_token.value_or(tokenizer.decode(tokenizer.special_tokens().prefix, false));
  tokens.end_text = config.end_token.value_or("");
  if (tokens.end_text.empty()) tokens.end_text = tokenizer.decode({&end_token, 1}, false);
  if (tokens.end_text.empty()) {
    throw bad_input("{}: conversations need the text of the end token. Set eos_token in tokenizer_config.json.",
                    tokenizer_path.string());
  }
  return tokens;
}

ChatTemplate model_template(const fs::path& tokenizer_path, const ChatTokens& tokens) {
  if (const auto file = tokenizer_file(tokenizer_path, "chat_template.jinja"))
    return template_from_jinja(read_text_file(*file), file->string(), tokens);
  if (const auto file = tokenizer_file(tokenizer_path, "tokenizer_config.json")) {
    const tokenizer::JsonDocument settings(read_text_file(*file), file->string());
    if (const auto given = settings.root().find("chat_template")) {
      if (given->is_text()) return template_from_jinja(given->text(), file->string(), tokens);
      for (const tokenizer::JsonNode& named : given->items()) {
        if (named.at("name").text() == "default")
          return template_from_jinja(named.at("template").text(), file->string(), tokens);
      }
    }
  }
  throw bad_input(
      "the data holds conversations, but {} has no chat template. Set data.template to chatml, qwen, llama2, llama3, "
      "mistral, vicuna or default, or write its parts there.",
      tokenizer_path.string());
}

/// A turn's tokens, [begin, end). The model's part starts at `answer` and is labelled up to `labels_end`.
struct TurnTokens {
  std::int64_t begin = 0;
  std::int64_t answer = 0;
  std::int64_t labels_end = 0;
  std::int64_t end = 0;
  std::int64_t prompt_kept = 0;
  std::int64_t answer_kept = 0;
};

/// A token that spans either end of an answer belongs to it.
std::vector<TurnTokens> find_turns(const RenderedConversation& rendered, const std::vector<std::size_t>& ends) {
  const auto ending_by = [&](std::size_t offset) { return std::ranges::upper_bound(ends, offset) - ends.begin(); };
  // The tokens of one character all have its end.
  const auto starting_before = [&](std::size_t offset) {
    const auto spanning = std::ranges::lower_bound(ends, offset);
    return spanning == ends.end() ? std::ssize(ends) : ending_by(*spanning);
  };
  std::vector<TurnTokens> turns;
  for (const RenderedTurn& text : rendered.turns) {
    TurnTokens turn{.begin = turns.empty() ? 0 : turns.back().end};
    turn.answer = std::max<std::int64_t>(turn.begin, ending_by(text.answer_begin));
    turn.labels_end = std::max<std::int64_t>(turn.answer, starting_before(text.answer_end));
    turn.end = std::max<std::int64_t>(turn.labels_end, starting_before(text.end));
    turn.prompt_kept = turn.answer - turn.begin;
    turn.answer_kept = turn.end - turn.answer;
    turns.push_back(turn);
  }
  return turns;
}

/// LLaMA-Factory's rule: a side under half the budget stays whole; otherwise both shrink in proportion.
void fit_turn(TurnTokens& turn, std::int64_t& budget) {
  const std::int64_t prompt = turn.prompt_kept;
  const std::int64_t answer = turn.answer_kept;
  std::int64_t cap = budget;
  if (2 * answer >= budget && budget > 0) {
    const double share = static_cast<double>(answer) / static_cast<double>(prompt + answer);
    cap = 2 * prompt < budget ? budget - prompt : static_cast<std::int64_t>(static_cast<double>(budget) * share);
  }
  turn.answer_kept = std::min(cap, answer);
  turn.prompt_kept = std::min(budget - turn.answer_kept, prompt);
  budget -= turn.prompt_kept + turn.answer_kept;
}

}  // namespace

ConversationEncoder::ConversationEncoder(const DatasetOptions& options, const Tokenizer& tokenizer, TokenId end_token)
    : options_(options), truncation_(options.truncate) {
  const fs::path path = options.tokenizer_path ? options.tokenizer_path() : fs::path();
  tokens_ = spell_tokens(path, tokenizer, end_token);
  template_ = options.chat_template.name == "auto" ? model_template(path, tokens_)
                                                   : template_from_parts(options.chat_template, tokens_);
  if (options.system && options.system->empty()) template_.default_system.reset();
}

std::string ConversationEncoder::fingerprint() const {
  Hasher hasher;
  hasher.add_field(template_.fingerprint()).add_field(tokens_.end_text).add_field(options_.system.value_or(""));
  hasher.add_field(options_.last_answer_only).add_field(static_cast<std::int64_t>(options_.truncate));
  return hasher.digest();
}

Encoding ConversationEncoder::encode_in_pieces(const RenderedConversation& rendered) const {
  std::vector<std::size_t> cuts{rendered.system_end};
  for (const RenderedTurn& turn : rendered.turns) cuts.insert(cuts.end(), {turn.answer_begin, turn.end});
  Encoding whole;
  std::size_t at = 0;
  for (const std::size_t cut : cuts) {
    while (at < cut) {
      const std::string_view rest = std::string_view(rendered.text).substr(at, cut - at);
      const std::string_view piece = rest.substr(0, rest.find(tokens_.end_text));
      const std::vector<TokenId> ids = piece.empty() ? std::vector{tokens_.end} : tokens_.tokenizer->encode(piece);
      at += piece.empty() ? tokens_.end_text.size() : piece.size();
      whole.ids.insert(whole.ids.end(), ids.begin(), ids.end());
      whole.ends.resize(whole.ids.size(), at);
    }
  }
  return whole;
}

EncodedConversation ConversationEncoder::encode(Conversation conversation) const {
  if (conversation.turns.empty()) return {.empty_answer = true};
  if (!conversation.system && options_.system && !options_.system->empty()) conversation.system = options_.system;
  const RenderedConversation rendered = template_.render(conversation);
  const Encoding encoding =
      template_.in_pieces ? encode_in_pieces(rendered) : tokens_.tokenizer->encode_with_offsets(rendered.text);
  std::vector<TurnTokens> turns = find_turns(rendered, encoding.ends);

  EncodedConversation encoded{.lost_system = template_.system_use == ChatTemplate::SystemUse::dropped &&
                                             !conversation.system.value_or("").empty()};
  const bool cuts_turns = truncation_ == Truncation::turns && std::ssize(encoding.ids) > options_.seq_length;
  std::int64_t budget = options_.seq_length;
  for (std::size_t i = 0; cuts_turns && i < turns.size(); ++i) {
    fit_turn(turns[options_.last_answer_only ? turns.size() - 1 - i : i], budget);
  }
  for (std::size_t i = 0; i < turns.size(); ++i) {
    const TurnTokens& turn = turns[i];
    const bool is_trained = conversation.turns[i].is_trained && (!options_.last_answer_only || i + 1 == turns.size());
    if (is_trained && is_blank(conversation.turns[i].answer)) encoded.empty_answer = true;
    const auto keep = [&](std::int64_t from, std::int64_t count, bool labelled) {
      encoded.tokens.insert(encoded.tokens.end(), encoding.ids.begin() + from, encoding.ids.begin() + from + count);
      encoded.is_labelled.resize(encoded.tokens.size(), labelled);
    };
    const std::int64_t labels = std::min(turn.answer_kept, turn.labels_end - turn.answer);
    keep(turn.begin, turn.prompt_kept, options_.train_on_prompt);
    keep(turn.answer, labels, is_trained);
    keep(turn.labels_end, turn.answer_kept - labels, options_.train_on_prompt);
    const std::int64_t lost = turn.end - turn.begin - turn.prompt_kept - turn.answer_kept;
    const bool loses_answer = is_trained && labels < turn.labels_end - turn.answer;
    encoded.cut.tokens += lost;
    encoded.cut.has_labels = encoded.cut.has_labels || loses_answer || (options_.train_on_prompt && lost > 0);
  }
  return encoded;
}

}  // namespace keel
