#include "nn/linear/linear.h"

#include "kernels/autograd.h"
#include "nn/linear/linear_work.h"
#include "nn/ops.h"
#include "nn/rank_builder.h"
#include "nn/tensor_parallel.h"
#include "nn/tuning/token_rows.h"

namespace keel {
namespace {

Range fused_part(const LinearSpec& spec, std::int64_t out) { return {out * spec.part, out * (spec.part + 1)}; }

Parameter* declare_linear_weight(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape) {
  const bool by_row = shape.split == LinearSplit::row;
  Stored stored{spec.name + ".weight", {shape.out, shape.in}};
  stored.initialiser.deviation = by_row ? rank_builder(builder).residual_deviation(spec.deviation) : spec.deviation;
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
  if (shape.split == LinearSplit::column) return builder.split(stored, 0, shape.share);
  const bool follows_the_sum = shape.split == LinearSplit::row && !rank_builder(builder).is_in_expert();
  return follows_the_sum ? builder.replicated(stored) : builder.per_head(stored);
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

/// Makes `last` take in `next`, whose rows then follow its own in one parameter. Packed weights stay apart, so that no
/// more of them is unpacked at a time.
bool take_in(ModelBuilder& builder, LinearTerm& last, const LinearTerm& next) {
  if (last.parameter == nullptr || last.parameter->spec.is_packed() || last.outputs.end != next.outputs.begin)
    return false;
  Shape shape = shape_of(last.parameter->spec.box);
  shape[0] += next.outputs.size();
  Parameter* joined = rank_builder(builder).join({last.parameter, next.parameter}, shape);
  if (joined != nullptr) last = {joined, {last.outputs.begin, next.outputs.end}};
  return joined != nullptr;
}

/// Whether they are all of one stored tensor, in its order, as GPT-2's are on one tensor rank.
bool are_one_stored_layer(const std::vector<MergedLinear::Part>& parts) {
  int place = 0;
  return std::ranges::all_of(parts, [&](const MergedLinear::Part& part) {
    const auto& [spec, out, share] = part;
    return spec.name == parts.front().spec.name && spec.parts == std::ssize(parts) && spec.part == place++ &&
           share.range == Range{0, out} && share.copies == 1;
  });
}

}  // namespace

Linear::Linear(ModelBuilder& builder, const LinearSpec& spec, const LinearShape& shape)
    : inputs_(shape.split == LinearSplit::row ? shape.share.range.size() : shape.in),
      outputs_(shape.split == LinearSplit::column ? shape.share.range.size() : shape.out),
      is_row_parallel_(shape.split == LinearSplit::row) {
  const Range all{0, outputs_};
  weights_.push_back({declare_linear_weight(builder, spec, shape), all, spec.transposed});
  if (const auto adapter = rank_builder(builder).linear(weights_.front().parameter, describe_layer(spec, shape)))
    adapters_.emplace_back(*adapter, all);
  if (spec.bias) biases_.push_back({declare_linear_bias(builder, spec, shape), all});
}

Linear::Linear(ModelBuilder& builder, const std::string& name, const Stored& table) {
  const TokenRows rows(builder, table);
  *this = Linear(rows.table());
  if (!rows.empty()) token_rows_ = std::make_shared<const TokenRows>(rows);
  const LinearLayer layer{.name = name,
                          .stored = {table.name},
                          .in = table.shape[1],
                          .out = table.shape[0],
                          .outputs = builder.share(table.shape[0]),
                          .is_usual_target = false};
  if (const auto adapter = rank_builder(builder).linear(&weight(), layer))
    adapters_.emplace_back(*adapter, Range{0, outputs_});
}

Linear::Linear(Parameter& weight)
    : inputs_(volume(weight.spec.box) / weight.spec.box[0].size()),
      outputs_(weight.spec.box[0].size()),
      weights_{{&weight, {0, outputs_}}} {}

bool Linear::trains_a_weight() const {
  return std::ranges::any_of(weights_, [](const LinearTerm& term) { return !term.parameter->spec.is_frozen; });
}

void Linear::append(ModelBuilder& builder, const Linear& next) {
  const auto extend = [&](std::vector<LinearTerm>& own, const std::vector<LinearTerm>& more) {
    for (LinearTerm term : more) {
      term.outputs = shifted(term.outputs, outputs_);
      const bool follows = !own.empty() && !own.back().is_transposed && !term.is_transposed;
      if (!follows || !take_in(builder, own.back(), term)) own.push_back(term);
    }
  };
  extend(weights_, next.weights_);
  extend(biases_, next.biases_);
  for (const auto& [adapter, outputs] : next.adapters_) adapters_.emplace_back(adapter, shifted(outputs, outputs_));
  inputs_ = next.inputs_;
  outputs_ += next.outputs_;
  is_row_parallel_ = next.is_row_parallel_;
}

Tensor Linear::operator()(const Pass& pass, const Features& x) const { return ops::project(pass, x, {*this})[0]; }

Tensor Linear::after_activation(const Pass& pass, Activation activation, const Tensor& wide, bool is_gated) const {
  if (!pass.kernels.has(FastPath::activation) || !trains_a_weight() || !adapters_.empty() || token_rows_)
    return (*this)(pass,
                   is_gated ? ops::activate_gated(pass, activation, wide) : ops::activate(pass, activation, wide));

  // The weight's gradient needs the activation's result, which the activation's backward kernel gives on its way.
  Operation operation({wide});
  const Tensor inputs = wide.detach();
  const Tensor x = columns_in(inputs, {0, inputs_});
  const Tensor up = is_gated ? columns_in(inputs, {inputs_, 2 * inputs_}) : Tensor();
  const LinearWork work(pass, *this, pass.capacity_for(x.size(0)), pass.batch.dropout_keys);
  Tensor activated = pass.new_like(x);
  pass.kernels.activate(activation, x, up, activated);
  Tensor out = pass.new_rows(x.size(0), outputs_);
  work.forward(activated, out);
  activated.reset();
  out = operation.finish({out}, [&pass, activation, work, inputs, x, up](const Tensors& gradients) {
    const Tensor shared = pass.new_like(x);
    work.backward_through(gradients[0], shared,
                          [&] { pass.kernels.activate_backward_with_output(activation, x, up, shared); });
    return Tensors{inputs};
  })[0];
  return join(pass, std::move(out));
}

Tensor Linear::join(const Pass& pass, Tensor own) const {
  if (!is_row_parallel_) return own;
  own = ops::leave_split(pass, own);
  return add_bias(pass, own);
}

Tensor Linear::add_bias(const Pass& pass, const Tensor& sum) const {
  return biases_.empty() ? sum : ops::add_bias(pass, sum, *biases_.front().parameter);
}

Linear split_outputs(ModelBuilder& builder, const LinearSpec& spec, std::int64_t in, std::int64_t out,
                     const Share& share) {
  return {builder, spec, {in, out, LinearSplit::column, share}};
}

MergedLinear::MergedLinear(ModelBuilder& builder, std::int64_t in, const std::vector<Part>& parts) {
  std::int64_t width = 0;
  columns_.reserve(parts.size());
  for (const Part& part : parts) width = columns_.emplace_back(width, width + part.share.range.size()).end;
  if (are_one_stored_layer(parts)) {
    LinearSpec whole = parts.front().spec;
    whole.parts = 1;
    append(builder, split_outputs(builder, whole, in, width, {{0, width}}));
    return;
  }
  for (const auto& [spec, out, share] : parts) append(builder, split_outputs(builder, spec, in, out, share));
}

GroupedLinear::GroupedLinear(ModelBuilder& builder, const std::vector<LinearSpec>& specs, const LinearShape& shape,
                             std::int64_t experts) {
  const Range held = rank_builder(builder).held_experts(experts);
  held_.resize(held.size());
  for (std::int64_t number = 0; number < experts; ++number) {
    const bool is_held = number >= held.begin && number < held.end;
    builder.within({.holds_expert = is_held}, [&] {
      for (LinearSpec spec : specs) {
        spec.name = fmt::format(fmt::runtime(spec.name), number);
        const Linear declared(builder, spec, shape);
        if (is_held) held_[number - held.begin].append(builder, declared);
      }
    });
  }
  stack(builder, &Linear::weights_);
  stack(builder, &Linear::biases_);
}

void GroupedLinear::stack(ModelBuilder& builder, std::vector<LinearTerm> Linear::* terms) {
  const std::vector<LinearTerm>& first = held_.front().*terms;
  const auto is_alike = [&](const Linear& expert) {
    return std::ranges::equal(expert.*terms, first, {}, &LinearTerm::outputs, &LinearTerm::outputs);
  };
  if (!std::ranges::all_of(held_, is_alike)) return;
  for (std::size_t place = 0; place < first.size(); ++place) {
    std::vector<Parameter*> parts(held_.size());
    std::ranges::transform(held_, parts.begin(),
                           [&](const Linear& expert) { return (expert.*terms)[place].parameter; });
    Shape shape = shape_of(parts.front()->spec.box);
    shape.insert(shape.begin(), std::ssize(parts));
    Parameter* stacked = rank_builder(builder).join(parts, shape);
    for (std::int64_t expert = 0; stacked != nullptr && expert < std::ssize(held_); ++expert) {
      LinearTerm& term = (held_[expert].*terms)[place];
      term.parameter = stacked;
      term.expert = expert;
    }
  }
}

std::vector<Tensor> ops::project(const Pass& pass, const Features& x, const std::vector<Linear>& layers) {
  Operation operation({x.tensor});
  const std::int64_t rows = x.tensor.size(0);
  const auto work_of = [&pass, rows](const Linear& layer) {
    return LinearWork(pass, layer, pass.capacity_for(rows), pass.batch.dropout_keys);
  };
  Tensors outputs(layers.size());
  std::vector<Tensors> narrowed(layers.size());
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
