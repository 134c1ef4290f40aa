#pragma once

#include <map>
#include <set>

#include "nn/architecture/architecture.h"

namespace keel {

/// A tower that a run adds to its model.
struct AddedTower {
  HfConfig config;  ///< Its folder's config.json.
  std::int64_t token_id = 0;
};

/// Where a parameter's first values are.
struct WeightOrigin {
  std::string name;                 ///< There. Empty for a new parameter, which starts at random.
  std::optional<MediumKind> tower;  ///< If they are not in the given model.
};

/// What a run changes about the embedding and the output layer.
struct TableEdits {
  std::int64_t least_vocabulary = 0;
  bool unties = false;
};

/// The model that a run trains: the given one, with the towers, experts and tokens that the run adds. The result is
/// again a config.json that transformers reads.
class Assembly {
 public:
  Assembly(const HfConfig& given, const RunFile& run, const std::map<MediumKind, AddedTower>& towers,
           const TableEdits& edits);

  const HfConfig& config() const { return config_; }
  const Architecture& architecture() const { return architecture_; }
  const Architecture& given() const { return given_; }
  WeightOrigin origin_of(const std::string& name) const;
  /// The names that a file may have for it, the best first.
  std::vector<std::string> spellings_of(const WeightOrigin& origin) const;
  /// The shape that a parameter has in its origin, which has no rows for new tokens.
  Shape given_shape(const std::string& name, const Shape& shape) const;
  bool grows() const { return architecture_.vocabulary > given_.vocabulary; }
  /// Takes out a top-level `original_max_position_embeddings`, for the arithmetic and for the export.
  void ignore_outer_rotary_length(const Registry& registry);
  /// config(), but for that.
  const HfConfig& trained_config() const { return trained_config_ ? *trained_config_ : config_; }
  void train_tokens(std::vector<std::int64_t> ids) { architecture_.trained_tokens = std::move(ids); }

 private:
  HfConfig config_;
  std::optional<HfConfig> trained_config_;
  Architecture given_;
  Architecture architecture_;
  std::set<MediumKind> added_towers_;
  bool adds_experts_ = false;
  std::set<std::string> grown_;
};

}  // namespace keel
