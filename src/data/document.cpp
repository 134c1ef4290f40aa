#include "data/document.h"

#include <algorithm>
#include <utility>

#include "base/hash.h"
#include "base/random.h"
#include "base/text.h"
#include "data/audit/spill.h"
#include "data/media/record_media.h"
#include "data/text_stream.h"

namespace keel {
namespace {

/// U+FFFD is what a decoder writes for bytes that it cannot read.
bool is_odd(std::string_view text) {
  return text.find('\0') != std::string_view::npos || text.find("\uFFFD") != std::string_view::npos;
}

bool has_odd_text(const Conversation& conversation) {
  return (conversation.system && is_odd(*conversation.system)) ||
         std::ranges::any_of(conversation.turns, [](const Turn& turn) {
           return is_odd(turn.prompt) || is_odd(turn.answer) || is_odd(turn.reasoning);
         });
}

std::vector<std::int64_t> odd_lines(std::string_view text, std::int64_t line) {
  std::vector<std::int64_t> lines;
  if (!is_odd(text)) return lines;
  for (const std::string& one : split(text, '\n')) {
    if (is_odd(one)) lines.push_back(line);
    ++line;
  }
  return lines;
}

/// The block's text with `?` for each byte that is not text. Each line of the piece that has one becomes a fault.
std::string valid_text(const RecordBlock& block, std::vector<Document>& faults) {
  const Span& piece = block.spans.front();
  std::string text = block.text;
  std::ranges::replace(text, '\0', '\xFF');
  Place place = piece.place;
  std::size_t counted_to = piece.begin;
  for (std::size_t at = 0; (at += valid_utf8_length(std::string_view(text).substr(at))) < text.size();) {
    text[at] = '?';
    if (at < piece.begin || at >= piece.end) continue;
    place.line += std::count(text.data() + std::exchange(counted_to, at), text.data() + at, '\n');
    if (!faults.empty() && faults.back().place.line == place.line) continue;
    faults.push_back(
        {.place = place,
         .fault = block.text[at] == '\0'
                      ? std::string(nul_byte)
                      : fmt::format("the file is not UTF-8 text at `{}`. Save it as UTF-8, or give a JSON Lines file.",
                                    printable(std::string_view(block.text).substr(at), 20))});
  }
  return text;
}

std::uint64_t digest_of(const Document& document) {
  std::uint64_t digest = subkey(hash64(bytes_of_rows(document.tokens.data(), document.tokens.size())),
                                hash64(bytes_of_rows(document.labels.data(), document.labels.size())));
  for (const Medium& medium : document.media) digest = subkey(digest, medium.digest);
  return digest;
}

}  // namespace

DocumentEncoder::DocumentEncoder(const DataSource& source, std::span<const fs::path> files,
                                 const DatasetOptions& options, RecordKinds expected, bool reads_past_faults)
    : source_(source), files_(files), options_(options), reads_past_faults_(reads_past_faults) {
  if (!expected.needs_tokenizer) return;
  tokenizer_ = &options.tokenizer();
  const std::optional<TokenId> named = tokenizer_->special_tokens().end;
  if (!named && !options.fallback_end_token) {
    throw bad_input(
        "{} holds text, but the model names no token to end it with. Set eos_token in tokenizer_config.json or "
        "eos_token_id in config.json.",
        source.path);
  }
  // Transformer-XL's end token lies beyond its tokenizer's pieces.
  end_token_ = named && !(options.in_streams && options.fallback_end_token) ? *named : *options.fallback_end_token;
  if (expected.needs_template) conversations_.emplace(options, *tokenizer_, end_token_);
  if (options.media.empty()) return;
  marking_.emplace(*tokenizer_);
  if (!conversations_) return;
  marking_conversations_.emplace(options, *marking_, end_token_);
  marking_conversations_->cut_only_at_the_end();
}

std::string DocumentEncoder::fingerprint() const {
  Hasher hasher;
  hasher.add_field(options_.vocabulary).add_field(static_cast<std::int64_t>(source_.format));
  hasher.add_field(std::ssize(source_.columns));
  for (const auto& [column, name] : source_.columns) hasher.add_field(column).add_field(name);
  if (!options_.media.empty()) hasher.add_field(fingerprint_of(options_.media, files_));
  if (tokenizer_ == nullptr) return hasher.digest();
  hasher.add_field(tokenizer_->fingerprint()).add_field(end_token_).add_field(options_.train_on_prompt);
  hasher.add_field(conversations_ ? conversations_->fingerprint() : "");
  for (const auto* ids : {&tokenizer_->special_tokens().prefix, &tokenizer_->special_tokens().suffix}) {
    hasher.add_field(std::ssize(*ids));
    for (const TokenId id : *ids) hasher.add_field(id);
  }
  return hasher.digest();
}

EncodedBlock DocumentEncoder::encode(const RecordBlock& block) const {
  EncodedBlock encoded;
  if (!block.is_plain_text) {
    encode_records(block, encoded);
    inspect_media(encoded.documents, files_, options_);
  } else if (const Span& piece = block.spans.front(); source_.format == RecordFormat::automatic) {
    encoded.kinds = kinds_of(RecordKind::text);
    if (tokenizer_ != nullptr) encode_piece(block, encoded);
  } else if (piece.begin == 0) {
    encoded.documents.push_back(
        {.place = {.file = piece.place.file},
         .fault = fmt::format("{} is plain text, but the source's `format` asks for records. Correct one of them.",
                              files_[piece.place.file].string())});
  }
  for (Document& document : encoded.documents) document.digest = digest_of(document);
  return encoded;
}

void DocumentEncoder::encode_records(const RecordBlock& block, EncodedBlock& encoded) const {
  RecordParser parser(source_, options_.vocabulary, block.ignores_case, !options_.media.empty());
  for (const Span& span : block.spans) {
    const std::string_view json = std::string_view(block.text).substr(span.begin, span.end - span.begin);
    Record record;
    Document document;
    std::string fault = span.fault.empty() ? complaint_of([&] { record = parser.parse(json); }) : span.fault;
    if (fault.empty()) {
      encoded.kinds.add(kinds_of(record.kind, !record.media.empty()));
      if (encoded.kinds.needs_tokenizer && tokenizer_ == nullptr) return;
      if (encoded.kinds.needs_template && !conversations_) return;
      fault = complaint_of([&] { document = encode_record(std::move(record)); });
    }
    document.place = span.place;
    document.fault = fault;
    encoded.documents.push_back(std::move(document));
    if (!fault.empty() && !reads_past_faults_) return;
  }
}

Document DocumentEncoder::encode_record(Record record) const {
  if (!record.media.empty()) return encode_with_media(std::move(record));
  if (record.kind == RecordKind::token_ids)
    return {.tokens = std::move(record.ids), .labels = std::move(record.labels)};
  const auto asks_for_media = [](const Turn& turn) { return has_placeholder(turn.prompt); };
  const bool lacks_media =
      marking_ && (has_placeholder(record.prompt) || std::ranges::any_of(record.conversation.turns, asks_for_media));
  Document document = record.kind == RecordKind::conversation
                          ? encode_conversation(std::move(record.conversation), *conversations_)
                          : encode_text(record, *tokenizer_);
  document.lacks_media = lacks_media;
  return document;
}

Document DocumentEncoder::encode_with_media(Record record) const {
  if (options_.media.empty()) {
    throw bad_input(
        "the record has {} {}, but the model takes only text. Set model.vision_tower, or remove the record.",
        record.media[0].kind == MediumKind::image ? "an" : "a", name_of(record.media[0].kind));
  }
  Document document{.tokens = std::move(record.ids), .labels = std::move(record.labels)};
  if (std::vector<Turn>& turns = record.conversation.turns; record.kind == RecordKind::conversation) {
    std::string all;
    for (const Turn& turn : turns) all += turn.prompt + turn.answer;
    if (!turns.empty()) turns[0].prompt = with_placeholders(turns[0].prompt, all, record.media);
    document = encode_conversation(std::move(record.conversation), *marking_conversations_);
  } else if (record.kind != RecordKind::token_ids) {
    const std::string prompt = with_placeholders(std::string(record.prompt), record.text, record.media);
    record.prompt = prompt;
    document = encode_text(record, *marking_);
  }
  document.media = std::move(record.media);
  if (record.kind == RecordKind::token_ids) mark_placeholder_ids(document, options_.media);
  document.media_fault = place_media(document.media, options_.media, document.tokens, document.labels);
  return document;
}

Document DocumentEncoder::encode_text(const Record& record, const Tokenizer& tokenizer) const {
  Document document{.empty_answer = is_blank(record.text),
                    .has_odd_text = is_odd(record.prompt) || is_odd(record.text)};
  const bool label_all = record.kind == RecordKind::text || options_.train_on_prompt;
  open_text(document, label_all);
  if (record.prompt.empty() || options_.in_streams) {
    if (!record.prompt.empty()) {
      for (const TokenId id : tokenizer.encode(record.prompt)) append(document, id, label_all);
    }
    for (const TokenId id : tokenizer.encode(record.text)) append(document, id, true);
  } else {
    // Joined, as inference will see them: a token may span the end of the prompt.
    const Encoding joined = tokenizer.encode_with_offsets(std::string(record.prompt).append(record.text));
    for (std::size_t i = 0; i < joined.ids.size(); ++i) {
      append(document, joined.ids[i], label_all || joined.ends[i] > record.prompt.size());
    }
  }
  close_text(document, label_all);
  return document;
}

Document DocumentEncoder::encode_conversation(Conversation conversation, const ConversationEncoder& encoder) const {
  const bool odd = has_odd_text(conversation);
  const EncodedConversation encoded = encoder.encode(std::move(conversation));
  Document document{.cut = encoded.cut,
                    .empty_answer = encoded.empty_answer,
                    .has_odd_text = odd,
                    .lost_system = encoded.lost_system};
  for (std::size_t i = 0; i < encoded.tokens.size(); ++i) append(document, encoded.tokens[i], encoded.is_labelled[i]);
  return document;
}

void DocumentEncoder::encode_piece(const RecordBlock& block, EncodedBlock& encoded) const {
  const Span& piece = block.spans.front();
  const std::string text = valid_text(block, encoded.documents);
  const std::string_view own = std::string_view(text).substr(piece.begin, piece.end - piece.begin);
  Document document{.place = piece.place,
                    .empty_answer = is_blank(own),
                    .first_piece = piece.begin == 0,
                    .last_piece = block.ends_file};
  Place place = piece.place;
  document.fault = complaint_of([&] {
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
  if (!document.fault.empty()) document.place = place;
  document.odd_lines = odd_lines(own, piece.place.line);
  encoded.documents.push_back(std::move(document));
}

void DocumentEncoder::open_text(Document& document, bool labelled) const {
  if (options_.in_streams) return;
  for (const TokenId id : tokenizer_->special_tokens().prefix) append(document, id, labelled);
}

void DocumentEncoder::close_text(Document& document, bool label_suffix) const {
  if (options_.in_streams) return append(document, end_token_, true);
  const std::vector<TokenId>& suffix = tokenizer_->special_tokens().suffix;
  for (const TokenId id : suffix) append(document, id, label_suffix || id == end_token_);
  if (std::ranges::count(suffix, end_token_) == 0) append(document, end_token_, true);
}

void DocumentEncoder::append(Document& document, TokenId id, bool labelled) const {
  if ((id < 0 && !is_marker(id)) || id >= options_.vocabulary) {
    throw bad_input(
        "the tokenizer gives id {} (`{}`), outside the model's vocabulary of {} ids. Use the tokenizer that belongs to "
        "this model.",
        id, printable(tokenizer_->decode(std::span(&id, 1), false), 40), options_.vocabulary);
  }
  document.tokens.push_back(id);
  document.labels.push_back(labelled ? id : no_target);
}

}  // namespace keel
