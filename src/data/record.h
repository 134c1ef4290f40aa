#pragma once

#include <cstdint>
#include <memory>
#include <string_view>
#include <vector>

#include "data/chat/conversation.h"
#include "data/dataset.h"

namespace keel {

enum class RecordKind { text, prompt_and_text, conversation, token_ids };

struct Record {
  RecordKind kind = RecordKind::text;
  std::string_view prompt;
  std::string_view text;  ///< Empty if the field is null.
  Conversation conversation;
  std::vector<TokenId> ids;     ///< Without the padding that an attention mask marks.
  std::vector<TokenId> labels;  ///< One for each id, unshifted.
  std::vector<Medium> media;    ///< With their paths as written.
};

/// Parses and checks JSON records. Its errors say what is wrong and what to do; the caller adds where.
class RecordParser {
 public:
  /// It reads the source's `format` and `columns`.
  RecordParser(const DataSource& source, std::int64_t vocabulary, bool ignores_case, bool takes_media);
  ~RecordParser();

  /// The record's texts last until the next call.
  Record parse(std::string_view json);

 private:
  struct Buffers;
  std::unique_ptr<Buffers> buffers_;
  const DataSource& source_;
  std::int64_t vocabulary_;
  bool ignores_case_;
  bool takes_media_;
};

}  // namespace keel
