#pragma once

#include <optional>
#include <string>
#include <utility>

#include "comm/layout.h"
#include "model/block.h"

namespace keel {

/// What a parameter is, before it is split over tensor ranks. `part` is the range of its last dimension that it
/// takes, if the stored tensor fuses several.
struct Stored {
  std::string name;
  Shape shape;
  Initialiser initialiser;
  std::optional<Range> part;
};

/// This rank's share of one dimension, and how many neighbouring ranks hold the same.
struct Share {
  Range range;
  int copies = 1;
};

/// Collects a model's blocks and parameters for one tensor rank.
class ModelBuilder {
 public:
  ModelBuilder(const Layout& layout, int tensor_rank, ModelConfig settings);

  /// Constructs a B from this builder and `arguments`. It uses the parameters that its constructor declares or shares.
  template <typename B, typename... Arguments>
  void add_block(std::string name, Arguments&&... arguments) {
    model_.blocks.push_back({.name = std::move(name)});
    model_.blocks.back().block = std::make_unique<B>(*this, std::forward<Arguments>(arguments)...);
  }

  /// A parameter that is applied between layers. Every tensor rank holds it whole.
  Parameter* replicated(const Stored& stored);
  /// A parameter that every tensor rank holds whole and applies to its own heads.
  Parameter* per_head(const Stored& stored);
  /// A parameter of which this rank holds `share` of dimension `dim`. Declaring one name and box again shares it.
  Parameter* split(const Stored& stored, int dim, const Share& share);

  /// This rank's share of `count` units, each `width` wide. With fewer units than ranks, neighbours hold copies.
  Share share(std::int64_t count, std::int64_t width = 1) const;
  const ModelConfig& settings() const { return settings_; }
  double dropout_rate(double configured) const { return settings_.dropout.value_or(configured); }

  Model finish() { return std::move(model_); }

 private:
  Parameter* declare(const Stored& stored, int dim, std::optional<Range> range, int copies, bool copies_add_up);

  Layout layout_;
  int tensor_rank_;
  ModelConfig settings_;
  Model model_;
  std::multimap<std::string, Parameter*> by_name_;
};

}  // namespace keel
