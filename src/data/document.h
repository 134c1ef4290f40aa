#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "data/block_reader.h"
#include "data/chat/conversation_encoder.h"
#include "data/dataset.h"
#include "data/media/media_list.h"
#include "data/media/placeholders.h"
#include "data/place.h"
#include "data/record.h"

namespace keel {

/// A record as tokens, before truncation or packing. A plain-text file is one document that comes in pieces.
struct Document {
  std::vector<TokenId> tokens;
  std::vector<TokenId> labels;  ///< One for each token, unshifted, or `no_target`.
  Place place;
  std::string fault;         ///< Why the record is broken, and what to do. Nothing but its place then counts.
  std::uint64_t digest = 0;  ///< Of the tokens and labels.
  Cut cut;                   ///< What it has lost already, turn by turn.
  bool empty_answer = false;
  bool has_odd_text = false;
  bool lost_system = false;  ///< Whether the template left out its system message.
  bool lacks_media = false;  ///< A prompt has a placeholder, but the record names no file.
  bool first_piece = true;
  bool last_piece = true;
  /// For plain text, the token at which each line after the piece's first starts.
  std::vector<std::size_t> line_starts;
  std::vector<std::int64_t> odd_lines;  ///< For plain text, in place of `has_odd_text`.
  std::vector<Medium> media;
  std::string media_fault;             ///< Why they make the record unusable.
  std::vector<FileStamp> media_files;  ///< Those that were looked for.
  std::int64_t decoding_bytes = 0;
};

/// Which kinds of record have been seen.
struct RecordKinds {
  bool needs_tokenizer = false;
  bool needs_template = false;
  bool has_prompts = false;
  bool only_text = true;

  void add(RecordKinds other) {
    needs_tokenizer = needs_tokenizer || other.needs_tokenizer;
    needs_template = needs_template || other.needs_template;
    has_prompts = has_prompts || other.has_prompts;
    only_text = only_text && other.only_text;
  }
};

constexpr RecordKinds kinds_of(RecordKind kind, bool has_media = false) {
  return {.needs_tokenizer = kind != RecordKind::token_ids,
          .needs_template = kind == RecordKind::conversation,
          .has_prompts = kind == RecordKind::conversation || kind == RecordKind::prompt_and_text,
          .only_text = kind == RecordKind::text && !has_media};
}

struct EncodedBlock {
  std::vector<Document> documents;
  RecordKinds kinds;
};

/// Turns a source's blocks into documents. Threads may call it at once.
class DocumentEncoder {
 public:
  /// It asks for a tokenizer and a template only if `expected` needs them. A block stops at its first record that
  /// needs more, as its `kinds` then show, and unless it `reads_past_faults` at its first broken one.
  DocumentEncoder(const DataSource& source, std::span<const fs::path> files, const DatasetOptions& options,
                  RecordKinds expected, bool reads_past_faults);

  EncodedBlock encode(const RecordBlock& block) const;
  /// A digest of everything besides the files that shapes the documents.
  std::string fingerprint() const;
  /// Null unless conversations are expected.
  const ChatTemplate* chat_template() const { return conversations_ ? &conversations_->chat_template() : nullptr; }

 private:
  void encode_records(const RecordBlock& block, EncodedBlock& encoded) const;
  Document encode_record(Record record) const;
  Document encode_with_media(Record record) const;
  Document encode_text(const Record& record, const Tokenizer& tokenizer) const;
  Document encode_conversation(Conversation conversation, const ConversationEncoder& encoder) const;
  void encode_piece(const RecordBlock& block, EncodedBlock& encoded) const;
  void open_text(Document& document, bool labelled) const;
  void close_text(Document& document, bool label_suffix) const;
  void append(Document& document, TokenId id, bool labelled) const;

  const DataSource& source_;
  std::span<const fs::path> files_;
  const DatasetOptions& options_;
  bool reads_past_faults_;
  const Tokenizer* tokenizer_ = nullptr;
  TokenId end_token_ = 0;
  std::optional<ConversationEncoder> conversations_;
  // For records with media. In others, a placeholder is text.
  std::optional<MarkingTokenizer> marking_;
  std::optional<ConversationEncoder> marking_conversations_;
};

}  // namespace keel
