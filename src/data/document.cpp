#include "data/document.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/text.h"
#include "data/text_stream.h"

namespace keel {
namespace {

/// Runs `work`, and adds the place to any complaint about the input.
template <typename Work>
void at_place(const fs::path& file, const Place& place, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.status() != ExitStatus::bad_input) throw;
    throw broken_record(file, place, error.what());
  }
}

/// The block's text up to its first byte that is not text. Such a byte inside the piece itself is an error.
std::string_view valid_text(const fs::path& file, const Block& block) {
  const Span& piece = block.spans.front();
  const std::string_view text = block.text;
  const std::size_t valid = std::min(valid_utf8_length(text), text.find('\0'));
  if (valid >= piece.end) return text.substr(0, valid);
  const std::size_t at = std::max(valid, piece.begin);
  const Place place{piece.place.line + std::count(text.data() + piece.begin, text.data() + at, '\n')};
  if (text[at] == '\0') throw broken_record(file, place, nul_byte);
  throw broken_record(file, place,
                      fmt::format("the file is not UTF-8 text at `{}`. Save it as UTF-8, or give a JSON Lines file.",
                                  printable(text.substr(at), 20)));
}

}  // namespace

DocumentEncoder::DocumentEncoder(const DataSource& source, std::span<const fs::path> files,
                                 const DatasetOptions& options, RecordKinds expected)
    : source_(source), files_(files), options_(options) {
  if (!expected.needs_tokenizer) return;
  tokenizer_ = &options.tokenizer();
  const std::optional<TokenId> named = tokenizer_->special_tokens().end;
  if (!named && !options.fallback_end_token) {
    throw bad_input(
        "{} holds text, but the model names no token to end it with. Set eos_token in tokenizer_config.json or "
        "eos_token_id in config.json.",
        source.path);
  }
  end_token_ = named ? *named : *options.fallback_end_token;
  if (expected.needs_template) conversations_.emplace(options, *tokenizer_, end_token_);
}

std::string DocumentEncoder::fingerprint() const {
  Hasher hasher;
  hasher.add_field(options_.vocabulary).add_field(static_cast<std::int64_t>(source_.format));
  hasher.add_field(std::ssize(source_.columns));
  for (const auto& [column, name] : source_.columns) hasher.add_field(column).add_field(name);
  if (tokenizer_ == nullptr) return hasher.digest();
  hasher.add_field(tokenizer_->fingerprint()).add_field(end_token_).add_field(options_.train_on_prompt);
  hasher.add_field(conversations_ ? conversations_->fingerprint() : "");
  for (const auto* ids : {&tokenizer_->special_tokens().prefix, &tokenizer_->special_tokens().suffix}) {
    hasher.add_field(std::ssize(*ids));
    for (const TokenId id : *ids) hasher.add_field(id);
  }
  return hasher.digest();
}

EncodedBlock DocumentEncoder::encode(const Block& block) const {
  EncodedBlock encoded;
  try {
    if (block.is_plain_text) {
      if (source_.format != RecordFormat::automatic) {
        throw bad_input("{} is plain text, but the source's `format` asks for records. Correct one of them.",
                        files_[block.spans.front().place.file].string());
      }
      encoded.kinds = kinds_of(RecordKind::text);
      if (tokenizer_ != nullptr) encoded.documents.push_back(encode_piece(block));
    } else {
      encode_records(block, encoded);
    }
  } catch (...) {
    encoded.error = std::current_exception();
  }
  return encoded;
}

void DocumentEncoder::encode_records(const Block& block, EncodedBlock& encoded) const {
  RecordParser parser(source_, options_.vocabulary, block.ignores_case);
  const fs::path& file = files_[block.spans.front().place.file];
  for (const Span& span : block.spans) {
    Record record;
    at_place(file, span.place,
             [&] { record = parser.parse(std::string_view(block.text).substr(span.begin, span.end - span.begin)); });
    encoded.kinds.add(kinds_of(record.kind));
    if (encoded.kinds.needs_tokenizer && tokenizer_ == nullptr) return;
    if (encoded.kinds.needs_template && !conversations_) return;
    at_place(file, span.place, [&] { encoded.documents.push_back(encode_record(std::move(record))); });
    encoded.documents.back().place = span.place;
  }
}

Document DocumentEncoder::encode_record(Record record) const {
  if (record.kind == RecordKind::token_ids)
    return {.tokens = std::move(record.ids), .labels = std::move(record.labels)};
  if (record.kind == RecordKind::conversation) return encode_conversation(std::move(record.conversation));
  Document document{.empty_answer = is_blank(record.text)};
  const bool label_all = record.kind == RecordKind::text || options_.train_on_prompt;
  open_text(document, label_all);
  if (record.prompt.empty()) {
    for (const TokenId id : tokenizer_->encode(record.text)) append(document, id, true);
  } else {
    // Joined, as inference will see them: a token may span the end of the prompt.
    const Encoding joined = tokenizer_->encode_with_offsets(std::string(record.prompt).append(record.text));
    for (std::size_t i = 0; i < joined.ids.size(); ++i) {
      append(document, joined.ids[i], label_all || joined.ends[i] > record.prompt.size());
    }
  }
  close_text(document, label_all);
  return document;
}

Document DocumentEncoder::encode_conversation(Conversation conversation) const {
  const EncodedConversation encoded = conversations_->encode(std::move(conversation));
  Document document{
      .empty_answer = encoded.empty_answer, .truncated = encoded.truncated, .lost_system = encoded.lost_system};
  for (std::size_t i = 0; i < encoded.tokens.size(); ++i) append(document, encoded.tokens[i], encoded.is_labelled[i]);
  return document;
}

Document DocumentEncoder::encode_piece(const Block& block) const {
  const Span& piece = block.spans.front();
  const fs::path& file = files_[piece.place.file];
  const std::string_view text = valid_text(file, block);
  Document document{.place = piece.place,
                    .empty_answer = is_blank(text.substr(piece.begin, piece.end - piece.begin)),
                    .first_piece = piece.begin == 0,
                    .last_piece = block.ends_file};
  Place place = piece.place;
  at_place(file, place, [&] {
    if (document.first_piece) open_text(document, true);
    const Encoding encoding = tokenizer_->encode_with_offsets(text);
    std::size_t line_end = text.find('\n', piece.begin);
    for (std::size_t i = 0; i < encoding.ids.size() && encoding.ends[i] <= piece.end; ++i) {
      if (!document.first_piece && encoding.ends[i] <= piece.begin) continue;
      append(document, encoding.ids[i], true);
      for (; line_end < encoding.ends[i]; line_end = text.find('\n', line_end + 1)) {
        document.line_starts.push_back(document.tokens.size());
        ++place.line;
      }
    }
    if (document.last_piece) close_text(document, true);
  });
  return document;
}

void DocumentEncoder::open_text(Document& document, bool labelled) const {
  for (const TokenId id : tokenizer_->special_tokens().prefix) append(document, id, labelled);
}

void DocumentEncoder::close_text(Document& document, bool label_suffix) const {
  const std::vector<TokenId>& suffix = tokenizer_->special_tokens().suffix;
  for (const TokenId id : suffix) append(document, id, label_suffix || id == end_token_);
  if (std::ranges::count(suffix, end_token_) == 0) append(document, end_token_, true);
}

void DocumentEncoder::append(Document& document, TokenId id, bool labelled) const {
  if (id < 0 || id >= options_.vocabulary) {
    throw bad_input(
        "the tokenizer gives id {} (`{}`), outside the model's vocabulary of {} ids. Use the tokenizer that belongs to "
        "this model.",
        id, printable(tokenizer_->decode(std::span(&id, 1), false), 40), options_.vocabulary);
  }
  document.tokens.push_back(id);
  document.labels.push_back(labelled ? id : no_target);
}

}  // namespace keel
