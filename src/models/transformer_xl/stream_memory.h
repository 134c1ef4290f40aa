#pragma once

#include "nn/builder.h"

namespace keel {

/// Transformer-XL's memory: a layer's last inputs in each stream, the newest row last.
class StreamMemory {
 public:
  StreamMemory(ModelBuilder& builder, std::int64_t most_rows, std::int64_t width);

  /// The tokens in a full window.
  std::int64_t window() const { return state_->window; }

  struct Recalled {
    const Pass* pass = nullptr;  ///< For operations on `rows`. Null if the layer carries nothing.
    Tensor rows;                 ///< Those that the batch may attend to, or one of zeros.
    std::vector<Range> of_window;
  };
  Recalled recall(const Pass& pass) const;
  /// `input` is [residual rows, width]. Call it on all ranks, after a recall() that gave a pass.
  void remember(const Pass& pass, const Tensor& input) const;

 private:
  const StreamState* state_;
};

/// Like `pass` and with its lifetime, but for rows that are not the batch's. It needs only their counts and keys.
const Pass& side_pass(const Pass& pass, MicroBatch rows);

}  // namespace keel
