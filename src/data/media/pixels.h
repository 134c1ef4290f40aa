#pragma once

#include <string>

#include "data/media/medium.h"

namespace keel {

struct Decoded {
  Pixels pixels;
  std::string fault;               ///< If the file is of no use, a sentence that names it, without its full stop.
  std::int64_t working_bytes = 0;  ///< About the most memory that decoding it takes.
};

/// Decodes the file and preprocesses its frames. It throws only if this build has no decoder.
Decoded decode_medium(const std::string& path, MediumKind kind, const MediumFormat& format);

}  // namespace keel
