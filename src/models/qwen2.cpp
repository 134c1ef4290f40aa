#include "models/families.h"
#include "models/qwen_parts.h"

namespace keel {

Architecture read_qwen2(const HfConfig& config) {
  return qwen2_decoder(config, {.max_positions = 32768, .kv_heads = 32});
}

}  // namespace keel
