#include "engine/model_state.h"

#include <ATen/ops/zeros.h>

#include <set>

namespace keel {

ModelState::ModelState(const Outline& outline, const StatePolicy& policy) : policy_(policy) {
  const int ranks = policy.mesh.layout().pipeline;
  const int here = policy.mesh.here().pipeline;
  for (int index = 0; index < std::ssize(outline.units); ++index) {
    const Unit& unit = outline.units[index];
    std::set<int> holders;
    for (const int block : unit.blocks) holders.insert(outline.stage_of(block) % ranks);
    if (holders.size() > 1 && holders != std::set{0, ranks - 1}) {
      throw bad_input("{} is shared by blocks in the middle of the pipeline. Set parallel.pipeline to 1.", unit.name);
    }
    if (!holders.contains(here)) continue;
    HeldUnit& held = units_[index];
    held.is_on_both_ends = holders.size() > 1;
    held.parameters.reserve(unit.parameters.size());
    for (Parameter* parameter : unit.parameters)
      held.parameters.emplace_back(*parameter, policy_, here != *holders.begin());
  }
}

Pending ModelState::gather(int unit) {
  std::vector<WholeAndPart> tensors;
  for (ShardedParameter& parameter : units_.at(unit).parameters) tensors.push_back(parameter.weights_to_gather());
  return policy_.mesh.shards().all_gather(tensors);
}

void ModelState::release(int unit) {
  std::ranges::for_each(units_.at(unit).parameters, &ShardedParameter::release_weights);
}

void ModelState::open_gradients(int unit) {
  std::ranges::for_each(units_.at(unit).parameters, &ShardedParameter::open_gradient);
}

bool ModelState::reduces_over_copies() const {
  return policy_.mesh.shards().size() == 1 && !policy_.residency.whole_gradients_are_transient;
}

Pending ModelState::reduce(int unit) {
  std::vector<WholeAndPart> tensors;
  std::vector<Tensor> wholes;
  for (const ShardedParameter& parameter : units_.at(unit).parameters) {
    wholes.push_back(tensors.emplace_back(parameter.gradient_to_reduce()).whole);
  }
  return reduces_over_copies() ? policy_.mesh.copies().all_reduce(wholes)
                               : policy_.mesh.shards().reduce_scatter(tensors);
}

void ModelState::close_gradients(int unit) {
  std::ranges::for_each(units_.at(unit).parameters, &ShardedParameter::close_gradient);
}

void ModelState::complete_gradients() {
  const Mesh& mesh = policy_.mesh;
  // One sum must end before the next starts on the same gradients.
  const auto sum_over = [this](const std::function<Group*(const HeldUnit&, const ParameterSpec&)>& group_for) {
    std::vector<Pending> sums;
    for (const auto& [index, unit] : units_) {
      for (const ShardedParameter& parameter : unit.parameters) {
        Group* group = group_for(unit, parameter.spec());
        if (group != nullptr && group->size() > 1) sums.push_back(parameter.sum_gradient(*group));
      }
    }
    std::ranges::for_each(sums, &Pending::wait);
  };
  sum_over([&](const HeldUnit&, const ParameterSpec&) { return reduces_over_copies() ? nullptr : &mesh.copies(); });
  sum_over([&](const HeldUnit&, const ParameterSpec& spec) {
    return spec.copies_add_up ? &mesh.tensor_span(spec.tensor_copies) : nullptr;
  });
  sum_over([&](const HeldUnit& unit, const ParameterSpec&) {
    return unit.is_on_both_ends ? &mesh.pipeline_ends() : nullptr;
  });
}

Tensor ModelState::gradient_squares() const {
  const Tensor on_device = at::zeros({}, at::TensorOptions(policy_.device.where()).dtype(at::kDouble));
  const Tensor on_host = policy_.device.allocate(1, at::kDouble, Location::host, Role::buffers).zero_()[0];
  for_each_parameter([&](const ShardedParameter& parameter) { parameter.add_gradient_squares(on_device, on_host); });
  return on_device.add_(on_host);
}

std::map<std::string, double> ModelState::gradient_squares_by_name(int unit) const {
  std::map<std::string, double> squares;
  if (!units_.contains(unit)) return squares;
  for (const ShardedParameter& parameter : units_.at(unit).parameters) {
    const Tensor on_device = at::zeros({}, at::TensorOptions(policy_.device.where()).dtype(at::kDouble));
    const Tensor on_host = at::zeros({}, at::kDouble);
    parameter.add_gradient_squares(on_device, on_host);
    squares[parameter.spec().name] += policy_.device.to_host(on_device).item<double>() + on_host.item<double>();
  }
  return squares;
}

void ModelState::update(const UpdateSettings& settings) {
  for_each_parameter([&](const ShardedParameter& parameter) { parameter.update(settings); });
  share_updated_weights();
}

void ModelState::zero_gradients() { for_each_parameter(&ShardedParameter::zero_gradient); }

void ModelState::weights_were_written() {
  for_each_parameter(&ShardedParameter::refresh_from_master);
  share_updated_weights();
}

void ModelState::share_updated_weights() {
  if (policy_.residency.whole_weights_are_transient) return;
  std::vector<Pending> gathers;
  gathers.reserve(units_.size());
  for (const auto& [index, unit] : units_) gathers.push_back(gather(index));
  std::ranges::for_each(gathers, &Pending::wait);
}

std::vector<std::string> ModelState::slots() const {
  std::vector<std::string> names =
      policy_.optimizer != nullptr ? policy_.optimizer->state_names() : std::vector<std::string>();
  names.insert(names.begin(), StatePiece::weights_slot);
  return names;
}

std::vector<StatePiece> ModelState::pieces(bool owned_only) const {
  std::vector<StatePiece> all;
  for_each_parameter([&](const ShardedParameter& parameter) {
    std::ranges::move(parameter.pieces(owned_only), std::back_inserter(all));
  });
  return all;
}

}  // namespace keel
