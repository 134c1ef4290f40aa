#pragma once

#include <cstdint>
#include <exception>
#include <optional>
#include <span>
#include <vector>

#include "data/block_reader.h"
#include "data/chat/conversation_encoder.h"
#include "data/dataset.h"
#include "data/place.h"
#include "data/record.h"

namespace keel {

/// A record as tokens, before truncation or packing. A plain-text file is one document that comes in pieces.
struct Document {
  std::vector<TokenId> tokens;
  std::vector<TokenId> labels;  ///< One for each token, unshifted, or `no_target`.
  Place place;
  bool empty_answer = false;
  bool truncated = false;    ///< Already, turn by turn.
  bool lost_system = false;  ///< Whether the template left out its system message.
  bool first_piece = true;
  bool last_piece = true;
  /// For plain text, the token at which each line after the piece's first starts.
  std::vector<std::size_t> line_starts;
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

constexpr RecordKinds kinds_of(RecordKind kind) {
  return {.needs_tokenizer = kind != RecordKind::token_ids,
          .needs_template = kind == RecordKind::conversation,
          .has_prompts = kind == RecordKind::conversation || kind == RecordKind::prompt_and_text,
          .only_text = kind == RecordKind::text};
}

struct EncodedBlock {
  std::vector<Document> documents;
  RecordKinds kinds;
  /// What stopped the block after those documents, if anything did.
  std::exception_ptr error;
};

/// Turns a source's blocks into documents. Threads may call it at once.
class DocumentEncoder {
 public:
  /// It asks for a tokenizer and a template only if `expected` needs them. A block stops at its first record that
  /// needs more, as its `kinds` then show.
  DocumentEncoder(const DataSource& source, std::span<const fs::path> files, const DatasetOptions& options,
                  RecordKinds expected);

  EncodedBlock encode(const Block& block) const;
  /// A digest of everything besides the files that shapes the documents.
  std::string fingerprint() const;
  /// Null unless conversations are expected.
  const ChatTemplate* chat_template() const { return conversations_ ? &conversations_->chat_template() : nullptr; }

 private:
  void encode_records(const Block& block, EncodedBlock& encoded) const;
  Document encode_record(Record record) const;
  Document encode_conversation(Conversation conversation) const;
  Document encode_piece(const Block& block) const;
  void open_text(Document& document, bool labelled) const;
  void close_text(Document& document, bool label_suffix) const;
  void append(Document& document, TokenId id, bool labelled) const;

  const DataSource& source_;
  std::span<const fs::path> files_;
  const DatasetOptions& options_;
  const Tokenizer* tokenizer_ = nullptr;
  TokenId end_token_ = 0;
  std::optional<ConversationEncoder> conversations_;
};

}  // namespace keel
