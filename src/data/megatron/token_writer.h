#pragma once

#include <vector>

#include "base/io/draft_file.h"
#include "data/megatron/token_files.h"

namespace keel::megatron {

/// Whole documents, in order.
struct Documents {
  std::vector<TokenId> ids;
  std::vector<std::int32_t> lengths;  ///< Of the sequences.
  std::vector<std::int64_t> ends;     ///< For each document, the sequences here up to its end.
};

/// Writes a pair of token files in constant memory. Nothing stays of them without `commit`. It refuses a prefix that
/// has files already.
class TokenWriter {
 public:
  TokenWriter(const std::string& prefix, std::int64_t vocabulary, fs::perms mode);

  void add(const Documents& documents);
  /// Completes the files, which still have no names.
  void finish();
  void commit();

  const std::string& prefix() const { return prefix_; }
  std::int64_t documents() const { return documents_; }
  std::int64_t tokens() const { return tokens_; }

 private:
  std::string prefix_;
  IdType type_;
  DraftFile ids_;
  DraftFile index_;
  DraftFile ends_;  ///< The index's last table, which can be appended only once the others are complete.
  std::int64_t documents_ = 0;
  std::int64_t sequences_ = 0;
  std::int64_t tokens_ = 0;
};

}  // namespace keel::megatron
