#pragma once

#include <functional>
#include <map>
#include <string>

#include "config/run_file.h"
#include "model/block.h"
#include "model/hf_config.h"

namespace keel {

class ModelBuilder;

/// What a family makes of a config.json.
struct Architecture {
  std::string family;
  std::int64_t vocabulary = 0;
  std::int64_t layers = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t feed_forward_width = 0;
  std::int64_t max_positions = 0;
  bool positions_are_limited = false;  ///< It cannot run beyond `max_positions`.
  /// Checkpoints of the bare model, without a head, leave this out of their names.
  std::string base_prefix;
  /// For a tied tensor, the other name under which a checkpoint may hold it.
  std::map<std::string, std::string> tied_names;
  std::function<void(ModelBuilder&)> add_blocks;
};

Architecture read_architecture(const HfConfig& config);

/// Refuses a layout that the model does not divide over, with the values that would work.
void check_layout(const Architecture& architecture, const RunFile& run, const Layout& layout);

Model build_model(const Architecture& architecture, const Layout& layout, int tensor_rank,
                  const ModelConfig& settings = {});

/// The tensors of the whole model, as a Hugging Face checkpoint holds them.
std::map<std::string, Shape> tensor_shapes(const Model& model);

/// The elements of the whole model, each counted once.
std::int64_t count_parameters(const Model& model);

}  // namespace keel
