#pragma once

#include <cstdint>

#include "data/formats/block_reader.h"

namespace keel {

/// Chooses `wanted` of a source's records at random, over as many passes as that takes. None is taken more often than
/// once more than another.
class RecordDraw {
 public:
  RecordDraw(std::int64_t records, std::int64_t wanted, std::uint64_t seed);

  /// Removes the records that this pass does not take. Blocks come in their order.
  void thin_out(RecordBlock& block);
  /// Whether another pass is needed, which it then starts.
  bool start_next_pass();

 private:
  std::int64_t records_;
  std::int64_t wanted_;  ///< From this pass on.
  std::uint64_t key_;
  std::int64_t seen_ = 0;
};

}  // namespace keel
