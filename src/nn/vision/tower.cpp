#include "nn/vision/tower.h"

#include "data/media/pixels.h"

namespace keel {

const Pixels* Tower::Clip::pixels() const { return static_cast<const Pixels*>(input->data.get()); }

Pass Tower::pass_over_runs(const Pass& outer, const std::vector<std::int64_t>& lengths, std::int64_t capacity) const {
  Pass pass{.device = outer.device,
            .kernels = outer.kernels,
            .mesh = alone_,
            .options = outer.options,
            .purpose = outer.purpose};
  MicroBatch& batch = pass.batch;
  for (const std::int64_t length : lengths) {
    batch.segments.push_back({batch.rows, length, batch.rows, length});
    batch.rows += length;
  }
  batch.capacity = std::max(batch.rows, capacity);
  return pass;
}

}  // namespace keel
