#pragma once

#include <map>

#include "model/block.h"

namespace keel {

/// What a model's blocks carry over that many streams of windows of that length: [streams * rows, width] each, by the
/// block's number.
std::map<int, Shape> memory_shapes(const Model& model, std::int64_t streams, std::int64_t window);

/// The last inputs of this rank's blocks, for each of its streams. Passes read what the last clean update left and
/// write elsewhere, so an update can be run again, or dropped. An evaluation carries its own in that other place.
class StreamMemory {
 public:
  StreamMemory(std::int64_t streams, std::int64_t window) : streams_(streams), window_(window) {}

  /// Both are [streams * rows, width]. Only training needs `kept`.
  void add(const Block& block, Tensor kept, Tensor fresh);

  /// On each data rank.
  std::int64_t streams() const { return streams_; }
  /// The tokens in a full window.
  std::int64_t window() const { return window_; }

  struct Recalled {
    const Pass* pass = nullptr;  ///< For operations on `rows`. Null if the block carries nothing.
    Tensor rows;                 ///< Those that the batch may attend to, or one of zeros.
    std::vector<Range> of_window;
  };
  Recalled recall(const Pass& pass, const Block& block) const;
  /// `input` is [residual rows, width]. Call it after recall(), on all ranks.
  void remember(const Pass& pass, const Block& block, const Tensor& input) const;

  bool carries_anything() const { return !buffers_.empty(); }
  /// Of what the latest passes remembered on this rank. It waits for the device.
  bool is_finite(const Device& device) const;
  /// What the latest passes remembered is what update `step` leaves to the next.
  void keep(std::int64_t step);
  /// The update that left the kept memory, or 0. No update but the next sees it, as the text would have a gap.
  std::int64_t kept_step() const { return kept_step_; }
  /// After loading a checkpoint.
  void set_kept_step(std::int64_t step) { kept_step_ = step; }

 private:
  struct Buffers {
    Tensor kept;  // [streams, rows, width], the newest row last
    Tensor fresh;
  };

  std::int64_t streams_;
  std::int64_t window_;
  std::int64_t kept_step_ = 0;
  std::map<const Block*, Buffers> buffers_;
};

/// Like `pass` and with its lifetime, but for rows that are not the batch's. It needs only their counts and keys.
const Pass& side_pass(const Pass& pass, MicroBatch rows);

}  // namespace keel
