#include "nn/architecture/size_limits.h"

#include "base/text.h"

namespace keel {

std::int64_t read_layer_count(const HfConfig& config, const char* field) {
  constexpr std::int64_t most = 10'000;
  const std::int64_t layers = config.size(field);
  if (layers > most) throw config.refuse(field, fmt::format("keel supports up to {} layers.", with_commas(most)));
  return layers;
}

void require_countable(const HfConfig& config, const Architecture& model, const char* hidden_field,
                       std::int64_t head_size) {
  const std::int64_t rows = model.layers * (4 * model.heads * head_size + 3 * model.feed_forward_width);
  if (rows + 2 * model.vocabulary + model.max_positions > (std::int64_t{1} << 56) / config.size(hidden_field))
    throw config.refuse(hidden_field, "with the other sizes, that makes over 2^56 parameters. Correct them.");
}

}  // namespace keel
