#pragma once

#include <cstdint>
#include <exception>
#include <vector>

#include "data/block_reader.h"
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
  bool first_piece = true;
  bool last_piece = true;
  /// For plain text, the token at which each line after the piece's first starts.
  std::vector<std::size_t> line_starts;
};

/// Which kinds of record have been seen.
struct RecordKinds {
  bool needs_tokenizer = false;
  bool only_text = true;

  void add(RecordKinds other) {
    needs_tokenizer = needs_tokenizer || other.needs_tokenizer;
    only_text = only_text && other.only_text;
  }
};

constexpr RecordKinds kinds_of(RecordKind kind) { return {kind != RecordKind::token_ids, kind == RecordKind::text}; }

struct EncodedBlock {
  std::vector<Document> documents;
  RecordKinds kinds;
  /// What stopped the block after those documents, if anything did.
  std::exception_ptr error;
};

/// Turns a file's blocks into documents. Threads may call it at once.
class DocumentEncoder {
 public:
  /// Without `for_text` it asks for no tokenizer, and a block stops at its first text, as its `kinds` then show.
  DocumentEncoder(fs::path file, FileFormat format, const DatasetOptions& options, bool for_text);

  EncodedBlock encode(const Block& block) const;
  /// A digest of everything besides the file that shapes the documents.
  std::string fingerprint() const;

 private:
  void encode_records(const Block& block, EncodedBlock& encoded) const;
  Document encode_record(Record record) const;
  Document encode_piece(const Block& block) const;
  void open_text(Document& document, bool labelled) const;
  void close_text(Document& document, bool label_suffix) const;
  void append(Document& document, TokenId id, bool labelled) const;

  fs::path file_;
  FileFormat format_;
  std::int64_t vocabulary_;
  const Tokenizer* tokenizer_ = nullptr;
  TokenId end_token_ = 0;
};

}  // namespace keel
