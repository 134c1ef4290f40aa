#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/numbers.h"

namespace keel {

struct Model;
struct Parameter;

/// Parameters that the same blocks use, and that are therefore gathered and reduced together.
struct Unit {
  std::string name;
  std::vector<Parameter*> parameters;
  std::vector<int> blocks;
  bool of_experts = false;
  bool is_trained = true;  ///< Any of them is.
};

struct BlockOutline {
  std::string name;
  std::vector<int> units;
  bool is_layer = false;
  bool backward_reads_weights = true;
  bool forward_writes_gradients = false;
  bool has_backward = true;  ///< False if it and all before it are frozen.
};

/// All that a step program needs to know of a model. Every rank writes the same programs from its own.
struct Outline {
  std::vector<BlockOutline> blocks;
  std::vector<Unit> units;
  std::vector<Range> stages;  ///< The blocks of each. Stage s runs on pipeline rank s % pipeline.

  int stage_of(int block) const;
  /// Which of that many pipeline ranks hold the unit: one, the two ends, or else all.
  std::set<int> holders_of(int unit, int ranks) const;
};

/// `sample_length` sets attention's share of a layer's cost.
Outline outline_model(const Model& model, int stages, std::int64_t sample_length);

/// Cuts the list into `count` non-empty runs whose sums are as even as they can be.
std::vector<Range> balanced_runs(const std::vector<double>& costs, int count);

}  // namespace keel
