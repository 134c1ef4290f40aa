#pragma once

#include <vector>

#include "base/numbers.h"
#include "optim/loss_scaler.h"

namespace keel {

/// The updates that a run leaves out because it diverged on them: a range for each time that it rolled back.
class Rollbacks {
 public:
  explicit Rollbacks(const SavedNumbers& saved);
  void store(SavedNumbers& saved) const;

  std::int64_t count() const { return std::ssize(ranges_); }
  bool leaves_out(std::int64_t step) const;

  /// Returns what will be left out: the `suspects` after `checkpoint_step`. If they start within `patience` updates
  /// of the last range, that was not enough, and all since the checkpoint is left out.
  Range add(Range suspects, std::int64_t checkpoint_step, std::int64_t patience);

 private:
  std::vector<Range> ranges_;
};

}  // namespace keel
