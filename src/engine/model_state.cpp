#include "engine/model_state.h"

#include <ATen/ops/zeros.h>

#include <set>

namespace keel {
namespace {

Pending gather_weights(std::span<ShardedParameter> parameters, Group& shards) {
  std::vector<WholeAndPart> tensors;
  for (ShardedParameter& parameter : parameters) tensors.push_back(parameter.weights_to_gather());
  return tensors.empty() ? Pending() : shards.all_gather(tensors);
}

}  // namespace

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
    held.holders = &policy.mesh.holders(unit.of_experts);
    held.residency = residency_for(policy.mesh.layout(), policy.offload, unit.of_experts);
    held.parameters.reserve(unit.parameters.size());
    for (const bool frozen : {false, true}) {
      for (Parameter* parameter : unit.parameters) {
        if (parameter->spec.is_frozen == frozen)
          held.parameters.emplace_back(*parameter, policy_, here != *holders.begin());
      }
      if (!frozen) held.trained = held.parameters;
    }
  }
}

Pending ModelState::gather(int unit) {
  return gather_weights(units_.at(unit).parameters, *units_.at(unit).holders->shards);
}

void ModelState::release(int unit) {
  std::ranges::for_each(units_.at(unit).parameters, &ShardedParameter::release_weights);
}

void ModelState::open_gradients(int unit) {
  std::ranges::for_each(units_.at(unit).trained, &ShardedParameter::open_gradient);
}

Pending ModelState::reduce(int unit) {
  const HeldUnit& held = units_.at(unit);
  std::vector<WholeAndPart> tensors;
  std::vector<Tensor> wholes;
  for (const ShardedParameter& parameter : held.trained)
    wholes.push_back(tensors.emplace_back(parameter.gradient_to_reduce()).whole);
  return held.reduces_over_copies() ? held.holders->copies->all_reduce(wholes)
                                    : held.holders->shards->reduce_scatter(tensors);
}

void ModelState::close_gradients(int unit) {
  std::ranges::for_each(units_.at(unit).trained, &ShardedParameter::close_gradient);
}

void ModelState::complete_gradients() {
  const Mesh& mesh = policy_.mesh;
  // One sum must end before the next starts on the same gradients.
  const auto sum_over = [this](const std::function<Group*(const HeldUnit&, const ParameterSpec&)>& group_for) {
    std::vector<Pending> sums;
    for (const auto& [index, unit] : units_) {
      for (const ShardedParameter& parameter : unit.trained) {
        Group* group = group_for(unit, parameter.spec());
        if (group != nullptr && group->size() > 1) sums.push_back(parameter.sum_gradient(*group));
      }
    }
    std::ranges::for_each(sums, &Pending::wait);
  };
  sum_over([](const HeldUnit& unit, const ParameterSpec&) {
    return unit.reduces_over_copies() ? nullptr : unit.holders->copies.get();
  });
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
  for_each_trained([&](const ShardedParameter& parameter) { parameter.add_gradient_squares(on_device, on_host); });
  return on_device.add_(on_host);
}

std::map<std::string, double> ModelState::gradient_squares_by_name(int unit) const {
  std::map<std::string, double> squares;
  if (!units_.contains(unit)) return squares;
  for (const ShardedParameter& parameter : units_.at(unit).trained) {
    const Tensor on_device = at::zeros({}, at::TensorOptions(policy_.device.where()).dtype(at::kDouble));
    const Tensor on_host = at::zeros({}, at::kDouble);
    parameter.add_gradient_squares(on_device, on_host);
    squares[parameter.spec().name] += policy_.device.to_host(on_device).item<double>() + on_host.item<double>();
  }
  return squares;
}

void ModelState::update(const UpdateSettings& settings) {
  for_each_trained([&](const ShardedParameter& parameter) { parameter.update(settings); });
  share_weights(/*trained_only=*/true);
}

void ModelState::zero_gradients() { for_each_trained(&ShardedParameter::zero_gradient); }

void ModelState::weights_were_written() {
  for_each_trained(&ShardedParameter::refresh_from_master);
  share_weights(/*trained_only=*/false);
}

void ModelState::share_weights(bool trained_only) {
  std::vector<Pending> gathers;
  for (auto& [index, unit] : units_) {
    if (!unit.residency.whole_weights_are_transient)
      gathers.push_back(gather_weights(trained_only ? unit.trained : unit.parameters, *unit.holders->shards));
  }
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
  for (const auto& [index, unit] : units_) {
    for (const ShardedParameter& parameter : unit.parameters)
      std::ranges::move(parameter.pieces(owned_only), std::back_inserter(all));
  }
  for (const auto& [piece, is_owned] : extra_pieces_) {
    if (is_owned || !owned_only) all.push_back(piece);
  }
  return all;
}

void ModelState::declare_extra(const std::string& name, const Shape& shape) {
  extras_[name] = {.name = name, .shape = shape};
}

void ModelState::hold_extra(const std::string& name, const Box& box, const Tensor& tensor, bool is_owned) {
  if (volume(box) == 0) return;
  extra_pieces_.emplace_back(
      StatePiece{StatePiece::extra_slot, &extras_.at(name), box, tensor.view(shape_of(box)), &policy_.device}, is_owned);
}

std::map<std::string, Shape> ModelState::extra_shapes() const {
  std::map<std::string, Shape> shapes;
  for (const auto& [name, spec] : extras_) shapes[name] = spec.shape;
  return shapes;
}

}  // namespace keel
