#include "nn/linear/linear.h"

#include "kernels/autograd.h"
#include "nn/linear/linear_work.h"
#include "nn/ops.h"
#include "nn/tensor_parallel.h"
#include "nn/tuning/token_rows.h"

namespace keel {
namespace {

Range fused_part(const LinearSpec& spec, std::int64_t out) { return {out * spec.part, out * (spec.part + 1)}; }

Parameter* declare_linear_weight(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape) {
  const bool by_row = shape.split == LinearSplit::row;
  Stored stored{spec.name + ".weight", {shape.out, shape.in}};
  stored.initialiser.deviation = by_row ? builder.residual_deviation(spec.deviation) : spec.deviation;
  if (spec.transposed) {
    stored.shape = {shape.in, shape.out * spec.parts};
    stored.part = fused_part(spec, shape.out);
  }
  if (shape.split == LinearSplit::none) return builder.per_head(stored);
  return builder.split(stored, by_row == spec.transposed ? 0 : 1, shape.share);
}

Parameter* declare_linear_bias(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape) {
  const Stored stored{
      .name = spec.name + ".bias", .shape = {shape.out * spec.parts}, .part = fused_part(spec, shape.out)};
  if (shape.split == LinearSplit::none) return builder.per_head(stored);
  return shape.split == LinearSplit::row ? builder.replicated(stored) : builder.split(stored, 0, shape.share);
}

LinearLayer describe_layer(const LinearSpec& spec, const LinearShape& shape) {
  LinearLayer layer{spec.name, {spec.name + ".weight", spec.transposed}, shape.in, shape.out * spec.parts};
  const std::int64_t first = fused_part(spec, shape.out).begin;
  const auto& [range, copies] = shape.share;
  if (shape.split == LinearSplit::column) layer.outputs = {{first + range.begin, first + range.end}, copies};
  if (shape.split == LinearSplit::row) layer.inputs = shape.share;
  layer.is_usual_target = shape.split != LinearSplit::none;
  return layer;
}

}  // namespace

Linear::Linear(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape)
    : weight_(declare_linear_weight(builder, spec, shape)),
      adapter_(builder.linear(weight_, describe_layer(spec, shape))),
      is_transposed_(spec.transposed),
      is_row_parallel_(shape.split == LinearSplit::row) {
  if (spec.bias) bias_ = declare_linear_bias(builder, spec, shape);
}

Linear::Linear(ModelBuilder& builder, const std::string& name, const Stored& table) {
  const TokenRows rows(builder, table);
  weight_ = &rows.table();
  if (!rows.empty()) token_rows_ = std::make_shared<const TokenRows>(rows);
  adapter_ = builder.linear(weight_, {.name = name,
                                      .stored = {table.name},
                                      .in = table.shape[1],
                                      .out = table.shape[0],
                                      .outputs = builder.share(table.shape[0]),
                                      .is_usual_target = false});
}

Tensor Linear::operator()(const Pass& pass, const Features& x) const { return ops::project(pass, x, {*this})[0]; }

Tensor Linear::join(const Pass& pass, Tensor own) const {
  if (!is_row_parallel_) return own;
  own = ops::leave_split(pass, own);
  return bias_ != nullptr ? ops::add_bias(pass, own, *bias_) : own;
}

Linear split_outputs(ModelBuilder& builder, const LinearSpec& spec, std::int64_t in, std::int64_t out,
                     const Share& share) {
  return {builder, spec, {in, out, LinearSplit::column, share}};
}

MergedLinear::MergedLinear(ModelBuilder& builder, std::int64_t in, const std::vector<Part>& parts) {
  parts_.reserve(parts.size());
  for (const auto& [spec, out, share] : parts) parts_.push_back(split_outputs(builder, spec, in, out, share));
}

std::vector<Tensor> MergedLinear::operator()(const Pass& pass, const Features& x) const {
  return ops::project(pass, x, parts_);
}

GroupedLinear::GroupedLinear(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape,
                             std::int64_t experts) {
  const Range held = builder.held_experts(experts);
  held_.reserve(held.size());
  for (std::int64_t number = 0; number < experts; ++number) {
    const bool is_held = number >= held.begin && number < held.end;
    LinearSpec own = spec;
    own.name = fmt::format(fmt::runtime(spec.name), number);
    builder.within({.holds_expert = is_held}, [&] {
      const Linear declared(builder, own, shape);
      if (is_held) held_.push_back(declared);
    });
  }
}

std::vector<Tensor> ops::project(const Pass& pass, const Features& x, const std::vector<Linear>& layers) {
  Operation operation({x.tensor});
  const std::int64_t rows = x.tensor.size(0);
  const auto work_of = [&pass, rows](const Linear& layer) {
    return LinearWork(pass, layer, pass.capacity_for(rows), pass.batch.dropout_keys);
  };
  Tensors outputs(layers.size());
  Tensors narrowed(layers.size());
  for (std::size_t i = 0; i < layers.size(); ++i) {
    outputs[i] = pass.new_rows(rows, layers[i].outputs());
    narrowed[i] = work_of(layers[i]).forward(x.tensor, outputs[i]);
  }
  const Saved saved = std::ranges::any_of(layers, &Linear::trains_a_matrix) ? x.save() : nullptr;
  outputs = operation.finish(std::move(outputs), [&pass, work_of, layers, narrowed, saved, rows,
                                                  passes_back = x.tensor.requires_grad()](const Tensors& gradients) {
    const Tensor input = saved ? saved() : Tensor();
    Tensor input_gradient;
    for (std::size_t i = 0; i < layers.size(); ++i) {
      if (!gradients[i].defined()) continue;
      const bool accumulates = input_gradient.defined();
      if (passes_back && !accumulates) input_gradient = pass.new_rows(rows, layers[i].inputs());
      work_of(layers[i]).backward({.x = input,
                                   .out_gradient = gradients[i],
                                   .x_gradient = input_gradient,
                                   .accumulates = accumulates,
                                   .narrowed = narrowed[i],
                                   .may_defer = true});
    }
    return Tensors{input_gradient};
  });
  for (std::size_t i = 0; i < layers.size(); ++i) outputs[i] = layers[i].join(pass, std::move(outputs[i]));
  return outputs;
}

}  // namespace keel
