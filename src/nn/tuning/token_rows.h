#pragma once

#include "nn/builder.h"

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
  /// Declares this rank's share of the table, and the rows if the run trains any of it.
  TokenRows(ModelBuilder& builder, const Stored& stored);

  Parameter& table() const { return table_; }
  bool empty() const { return rows_ == nullptr; }

  /// As ops::look_up().
  Tensor look_up(const Pass& pass, const Tensor& ids, std::optional<std::int64_t> untrained_id) const;

  // For the output layer, if there are any rows. `logits` is [up to `capacity` rows, this rank's tokens].
  /// Overwrites their columns of `logits`.
  void project(const Pass& pass, std::int64_t capacity, const Tensor& x, const Tensor& logits) const;
  /// Adds to their gradient, calls `through_table` while their columns are zero, and adds to the optional `x_gradient`.
  void pass_back(const Pass& pass, std::int64_t capacity, const Tensor& x, const Tensor& logit_gradient,
                 const Tensor& x_gradient, const std::function<void()>& through_table) const;

 private:
  /// The part of a tensor shaped like the rows that this rank applies.
  Tensor applied(const Tensor& all) const;
  /// [rows, tokens that this rank applies]
  Tensor new_packed(const Pass& pass, std::int64_t capacity, std::int64_t rows) const;
  /// Visits each run's columns in both.
  void for_each_run(const Tensor& logits, const Tensor& packed,
                    const std::function<void(const Tensor&, const Tensor&)>& visit) const;

  Parameter& table_;
  Parameter* rows_ = nullptr;
  std::vector<TokenRun> runs_;  // of this rank's share
  Range places_;                // that they cover
};

}  // namespace keel
