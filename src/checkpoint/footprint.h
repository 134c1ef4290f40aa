#pragma once

#include <map>
#include <set>
#include <string>

#include "nn/box.h"

namespace keel {

/// The most that reading and writing a model's files takes. It depends on the files, so it cannot be rehearsed.
struct FileFootprint {
  // Bytes of host tensors on one rank.
  std::int64_t loading = 0;    ///< Beside the model's state.
  std::int64_t saving = 0;     ///< Likewise. It may be held during an update.
  std::int64_t exporting = 0;  ///< After the state is freed.
  /// Host memory outside tensors, such as the files' headers. malloc may keep it, so it counts for the whole run.
  std::int64_t bookkeeping = 0;
  std::int64_t checkpoint_on_disk = 0;
  std::int64_t unpacking = 0;  ///< Host tensors on top of `saving`. A CPU runs no update meanwhile.
};

struct FileUse {
  std::int64_t slots = 1;  ///< The weights and each of the optimizer's tensors.
  std::int64_t ranks = 1;
  bool on_accelerator = false;
  bool starts_at_random = false;  ///< Any weights do.
  std::set<std::string> frozen;
  std::int64_t packing = 0;  ///< The most that packing or unpacking a parameter takes, if any is packed.
};

FileFootprint file_footprint(const std::map<std::string, Shape>& shapes, const FileUse& use);

}  // namespace keel
