#pragma once

#include <vector>

#include "data/megatron/token_files.h"

namespace keel::megatron {

/// Whole documents, in order.
struct Documents {
  std::vector<TokenId> ids;
  std::vector<std::int32_t> lengths;  ///< Of the sequences.
  std::vector<std::int64_t> ends;     ///< For each document, the sequences here up to its end.
};

/// Writes a pair of token files in constant memory, under temporary names that are removed unless `commit` renames
/// them. It refuses a prefix that has files already, or that another process is writing.
class TokenWriter {
 public:
  TokenWriter(const std::string& prefix, std::int64_t vocabulary);
  TokenWriter(const TokenWriter&) = delete;
  TokenWriter& operator=(const TokenWriter&) = delete;
  ~TokenWriter();

  void add(const Documents& documents);
  /// Completes the temporary files.
  void finish();
  void commit();

  const std::string& prefix() const { return prefix_; }
  std::int64_t documents() const { return documents_; }
  std::int64_t tokens() const { return tokens_; }

 private:
  std::string prefix_;
  IdType type_;
  File lock_;
  File ids_;
  File index_;
  File ends_;  ///< The index's last table, which can be appended only once the others are complete.
  std::int64_t documents_ = 0;
  std::int64_t sequences_ = 0;
  std::int64_t tokens_ = 0;
  bool is_committed_ = false;
};

}  // namespace keel::megatron
