#pragma once

#include <map>
#include <set>

#include "model/architecture.h"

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

/// The model that a run trains: the given one, with the towers and the experts that the run adds. The result is again a
/// config.json that transformers reads.
class Assembly {
 public:
  Assembly(const HfConfig& given, const RunFile& run, const std::map<MediumKind, AddedTower>& towers);

  const HfConfig& config() const { return config_; }
  const Architecture& architecture() const { return architecture_; }
  const Architecture& given() const { return given_; }
  WeightOrigin origin_of(const std::string& name) const;

 private:
  HfConfig config_;
  Architecture given_;
  Architecture architecture_;
  std::set<MediumKind> added_towers_;
  bool adds_experts_ = false;
};

}  // namespace keel
