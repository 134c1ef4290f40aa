#include "checkpoint/footprint.h"

namespace keel {

FileFootprint file_footprint(const std::map<std::string, Shape>& shapes, std::int64_t slots, bool on_accelerator) {
  constexpr std::int64_t element_bytes = sizeof(float);
  std::int64_t chunk = 0;
  std::int64_t total = 0;
  for (const auto& [name, shape] : shapes) {
    const Box whole = whole_box(shape);
    // A narrower box than the whole may overshoot a chunk by a row.
    chunk = std::max(chunk, std::min(volume(whole), chunk_elements + volume(whole) / shape[0]) * element_bytes);
    total += volume(whole) * element_bytes;
  }
  return {.loading = chunk,
          .saving = on_accelerator ? chunk : 0,
          .exporting = 2 * chunk,
          .checkpoint_on_disk = slots * total};
}

}  // namespace keel
