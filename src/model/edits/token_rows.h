#pragma once

#include "model/builder.h"

namespace keel {

/// Consecutive tokens, and where the first lies in a list of tokens.
struct TokenRun {
  Range ids;
  std::int64_t place = 0;
};

/// Those of the ascending `tokens` that lie in `within`.
std::vector<TokenRun> runs_of(const std::vector<std::int64_t>& tokens, Range within);

/// Trained rows that stand in for some of a frozen embedding's or output layer's, as PEFT's trainable tokens do. Every
/// tensor rank holds them all, and applies those of its own share of the vocabulary.
class TokenRows {
 public:
  /// Declares them if the run trains any of `table`, which is this rank's share of `stored`.
  TokenRows(ModelBuilder& builder, const Stored& stored, Parameter& table);

  Parameter& table() const { return table_; }
  bool empty() const { return rows_ == nullptr; }

  /// As ops::look_up().
  Tensor look_up(const Pass& pass, const Tensor& ids, std::optional<std::int64_t> untrained_id) const;

  // For the output layer. `logits` is [rows, this rank's tokens], and `scratch` comes from new_scratch().
  Tensor new_scratch(const Pass& pass, std::int64_t most_rows) const;
  /// Overwrites their columns of `logits`.
  void project(const Pass& pass, const Tensor& x, const Tensor& logits, const Tensor& scratch) const;
  /// Adds to their gradient, and then replaces x by its own through them and the rest of the table.
  void pass_back(const Pass& pass, const Tensor& x, const Tensor& logit_gradient, const Tensor& scratch) const;

 private:
  /// The part of a tensor shaped like the rows that this rank applies.
  Tensor applied(const Tensor& all) const;
  /// [rows, tokens that this rank applies]
  Tensor packed_in(const Tensor& scratch, std::int64_t rows) const;
  /// Visits each run's columns in both.
  void for_each_run(const Tensor& logits, const Tensor& packed,
                    const std::function<void(const Tensor&, const Tensor&)>& visit) const;

  Parameter& table_;
  Parameter* rows_ = nullptr;
  std::vector<TokenRun> runs_;  // of this rank's share
  Range places_;                // that they cover
};

}  // namespace keel
