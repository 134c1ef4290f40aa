#pragma once

#include <map>
#include <string>

#include "model/box.h"

namespace keel {

/// The most that reading and writing a model's files takes. It depends on the files, so it cannot be rehearsed.
struct FileFootprint {
  // Bytes of host tensors on one rank.
  std::int64_t loading = 0;    ///< Beside the model's state.
  std::int64_t saving = 0;     ///< Likewise. It may be held during an update.
  std::int64_t exporting = 0;  ///< After the state is freed.
  std::int64_t checkpoint_on_disk = 0;
};

/// `slots` counts the weights and each of the optimizer's tensors.
FileFootprint file_footprint(const std::map<std::string, Shape>& shapes, std::int64_t slots, bool on_accelerator);

}  // namespace keel
