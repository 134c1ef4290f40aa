#include "engine/outline.h"

#include <limits>
#include <map>
#include <numeric>

#include "nn/block.h"
#include "nn/model.h"

namespace keel {

int Outline::stage_of(int block) const {
  return static_cast<int>(std::ranges::find_if(stages, [&](Range blocks_in) { return block < blocks_in.end; }) -
                          stages.begin());
}

std::set<int> Outline::holders_of(int unit, int ranks) const {
  std::set<int> holders;
  for (const int block : units[unit].blocks) holders.insert(stage_of(block) % ranks);
  if (holders.size() < 2 || holders == std::set{0, ranks - 1}) return holders;
  for (int rank = 0; rank < ranks; ++rank) holders.insert(rank);
  return holders;
}

Outline outline_model(const Model& model, int stages, std::int64_t sample_length) {
  Outline outline;
  std::vector<double> costs;
  std::map<const Parameter*, std::vector<int>> users;
  for (const ModelBlock& block : model.blocks) {
    for (const Parameter* parameter : block.parameters) users[parameter].push_back(static_cast<int>(costs.size()));
    const BlockTraits traits = block.block->traits();
    costs.push_back(traits.cost + traits.cost_per_key * static_cast<double>(sample_length) / 2);
    const bool has_backward = (!outline.blocks.empty() && outline.blocks.back().has_backward) || block.is_trained();
    outline.blocks.push_back({block.name,
                              {},
                              traits.is_layer,
                              traits.backward_reads_weights,
                              traits.forward_writes_gradients,
                              has_backward});
  }

  std::map<std::pair<std::vector<int>, bool>, int> unit_by_users;
  for (const auto& parameter : model.parameters) {
    const ParameterSpec& spec = parameter->spec;
    const std::vector<int>& blocks = users.at(parameter.get());
    const auto [entry, is_new] = unit_by_users.try_emplace({blocks, spec.is_expert}, outline.units.size());
    if (is_new) {
      const std::string name = blocks.size() == 1 ? model.blocks[blocks[0]].name : spec.name;
      outline.units.push_back({.name = spec.is_expert ? "the experts of " + name : name,
                               .blocks = blocks,
                               .of_experts = spec.is_expert,
                               .is_trained = false});
      for (const int block : blocks) outline.blocks[block].units.push_back(entry->second);
    }
    Unit& unit = outline.units[entry->second];
    unit.parameters.push_back(parameter.get());
    unit.is_trained = unit.is_trained || !spec.is_frozen;
  }
  outline.stages = balanced_runs(costs, stages);
  return outline;
}

std::vector<Range> balanced_runs(const std::vector<double>& costs, int count) {
  const auto items = std::ssize(costs);
  std::vector<double> before(items + 1);
  std::partial_sum(costs.begin(), costs.end(), before.begin() + 1);

  // best[runs][end]: the least sum of squared run costs over the first `end` items, and where its last run starts.
  struct Cut {
    double penalty = std::numeric_limits<double>::infinity();
    std::int64_t start = 0;
  };
  std::vector best(count + 1, std::vector<Cut>(items + 1));
  best[0][0].penalty = 0;
  for (int runs = 1; runs <= count; ++runs) {
    for (std::int64_t end = runs; end <= items; ++end) {
      for (std::int64_t start = runs - 1; start < end; ++start) {
        const double cost = before[end] - before[start];
        const double penalty = best[runs - 1][start].penalty + cost * cost;
        if (penalty < best[runs][end].penalty) best[runs][end] = {penalty, start};
      }
    }
  }
  std::vector<Range> result(count);
  for (std::int64_t runs = count, end = items; runs > 0; --runs) {
    result[runs - 1] = {best[runs][end].start, end};
    end = result[runs - 1].begin;
  }
  return result;
}

}  // namespace keel
