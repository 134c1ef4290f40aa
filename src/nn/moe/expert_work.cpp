#include "nn/moe/expert_work.h"

#include <ATen/ops/empty.h>
#include <ATen/ops/index_select.h>
#include <ATen/ops/zeros.h>

#include <numeric>
#include <ranges>

#include "device/device.h"
#include "device/storage.h"
#include "nn/linear/linear_work.h"

namespace keel {
namespace {

Tensor pick_rows(const Tensor& x, const Tensor& rows, const Tensor& buffer) {
  Tensor picked = buffer.narrow(0, 0, rows.size(0));
  return at::index_select_out(picked, x, 0, rows);
}

/// A rank's even share of the assignments, on as few experts as can take it, which makes the largest products.
std::vector<std::int64_t> crowded_counts(const HeldExperts& held, std::int64_t tokens, std::int64_t assignments) {
  std::vector<std::int64_t> counts(held.all + 1);
  for (std::int64_t expert = held.numbers.begin; expert < held.numbers.end; ++expert)
    assignments -= counts[expert] = std::min(assignments, tokens);
  return counts;
}

}  // namespace

ExpertWork::ExpertWork(const Pass& pass, const HeldExperts& held, const Tensor& choices, const Tensor& weights,
                       bool saves)
    : pass_(pass), held_(held), top_(choices.size(1)), width_(held.gate_up.outputs() / 2) {
  const Tensor chosen = choices.view(-1);
  // NPUs sort integers on their slow CPU. fp32 holds any expert's number exactly.
  order_ = std::get<1>(chosen.to(at::kFloat).sort(/*stable=*/std::optional(true), 0));
  tokens_ = order_.div(top_, "trunc");
  weights_ = weights.view(-1).index_select(0, order_).to(pass.options.dtype()).unsqueeze(1);
  if (held.down.bias_of(0) != nullptr) bias_weights_ = weights_.div(pass.mesh.tensor().size());
  const Tensor counts = at::zeros({held.all + 1}, chosen.options());
  counts.scatter_add_(0, chosen, at::empty({chosen.size(0)}, chosen.options()).fill_(1));

  // A rank saves for a quarter more than its even share of the assignments, or for the most that can come.
  const std::int64_t even_share = pass.batch.capacity * top_;
  const std::int64_t most = choices.size(0) * std::min(top_, held.numbers.size());
  const std::int64_t saved_rows = saves ? std::min(most, even_share + even_share / 4) : 0;
  cut_chunks(pass.device.read_counts(counts, crowded_counts(held, choices.size(0), even_share)), saved_rows);
  widened_ = at::empty({std::max(saved_rows, pass.batch.capacity), 2 * width_}, pass.options);
}

void ExpertWork::cut_chunks(const std::vector<std::int64_t>& counts, std::int64_t saved_rows) {
  const std::int64_t first = std::reduce(counts.begin(), counts.begin() + held_.numbers.begin);
  const std::int64_t most_rows = pass_.batch.capacity;
  std::int64_t next = first;
  for (std::int64_t i = 0; i < held_.numbers.size(); ++i) {
    for (std::int64_t left = counts[held_.numbers.begin + i]; left > 0;) {
      const std::int64_t rows = std::min(left, most_rows);
      if (chunks_.empty() || chunks_.back().assignments.size() + rows > most_rows) chunks_.push_back({{next, next}});
      Chunk& chunk = chunks_.back();
      chunk.runs.push_back({i, {chunk.assignments.size(), chunk.assignments.size() + rows}});
      chunk.assignments.end = next += rows;
      left -= rows;
    }
  }
  for (Chunk& chunk : chunks_) {
    if (chunk.assignments.end - first <= saved_rows) chunk.saved_at = chunk.assignments.begin - first;
  }
}

Tensor ExpertWork::scratch(std::int64_t width) const { return at::empty({pass_.batch.capacity, width}, pass_.options); }

ExpertWork::Widened ExpertWork::widened_of(const Chunk& chunk) const {
  const Tensor both = widened_.narrow(0, chunk.saved_at.value_or(0), chunk.assignments.size());
  return {both, both.narrow(1, 0, width_), both.narrow(1, width_, width_)};
}

LinearWork ExpertWork::work_of(const GroupedLinear& layer, const Chunk& chunk) const {
  return {pass_, layer, chunk.runs, pass_.batch.capacity};
}

void ExpertWork::add_biases(const Chunk& chunk, const Tensor& results) const {
  for (const auto& [expert, rows] : chunk.runs) {
    const LinearTerm& bias = *held_.down.bias_of(expert);
    rows_in(results, rows)
        .addcmul_(rows_in(bias_weights_, shifted(rows, chunk.assignments.begin)), bias.in(bias.parameter->value));
  }
}

void ExpertWork::pass_back_biases(const Chunk& chunk, const Tensor& gradient, const Tensor& weight_gradients) const {
  for (const auto& [expert, rows] : chunk.runs) {
    const LinearTerm& bias = *held_.down.bias_of(expert);
    const Range assignments = shifted(rows, chunk.assignments.begin);
    const Tensor own = rows_in(gradient, rows);
    const Tensor share = bias.in(bias.parameter->value).div(pass_.mesh.tensor().size());
    pass_.kernels.matmul(own, share.unsqueeze(1), rows_in(weight_gradients, assignments).unsqueeze(1), true);
    if (bias.parameter->spec.is_frozen) continue;
    pass_.kernels.matmul(rows_in(bias_weights_, assignments).t(), own, bias.in(bias.parameter->gradient).unsqueeze(0),
                         true);
  }
}

void ExpertWork::run(const Tensor& x, const Tensor& out) const {
  const Tensor narrow_buffer = scratch(x.size(1));
  const Tensor wide_buffer = scratch(width_);
  // Chunks that are not saved borrow the memory of those that are, so they go first here and last in pass_back().
  for (const Chunk& chunk : std::views::reverse(chunks_)) {
    const Tensor tokens = rows_in(tokens_, chunk.assignments);
    const Tensor rows = pick_rows(x, tokens, narrow_buffer);
    const auto [both, gate, up] = widened_of(chunk);
    work_of(held_.gate_up, chunk).forward(rows, both);
    const Tensor activated = wide_buffer.narrow(0, 0, rows.size(0));
    pass_.kernels.activate(held_.activation, gate, up, activated);
    work_of(held_.down, chunk).forward(activated.mul_(rows_in(weights_, chunk.assignments)), rows);
    if (bias_weights_.defined()) add_biases(chunk, rows);
    add_rows_in_order(out, tokens, rows);
  }
}

Tensor ExpertWork::pass_back(const Tensor& x, const Tensor& out_gradient, const Tensor& x_gradient) const {
  const std::array narrow_buffers{scratch(x.size(1)), scratch(x.size(1))};
  const std::array wide_buffers{scratch(width_), scratch(width_)};
  const Tensor sorted_weight_gradients = at::zeros({order_.size(0)}, pass_.options.dtype(at::kFloat));
  for (const Chunk& chunk : chunks_) {
    const Tensor tokens = rows_in(tokens_, chunk.assignments);
    const Tensor weights = rows_in(weights_, chunk.assignments);
    const Tensor inputs = pick_rows(x, tokens, narrow_buffers[0]);
    const Tensor gradient = pick_rows(out_gradient, tokens, narrow_buffers[1]);
    const auto [both, gate, up] = widened_of(chunk);
    // A rehearsal saves every chunk. In halves, this takes no more workspace than down_proj's input gradient.
    if (!chunk.saved_at) work_of(held_.gate_up, chunk).forward(inputs, both, /*pieces=*/2);
    const Tensor activated = wide_buffers[0].narrow(0, 0, inputs.size(0));
    const Tensor wide = wide_buffers[1].narrow(0, 0, inputs.size(0));
    pass_.kernels.activate(held_.activation, gate, up, activated);
    wide.copy_(activated).mul_(weights);
    work_of(held_.down, chunk).backward({.x = wide, .out_gradient = gradient, .x_gradient = wide});
    rows_in(sorted_weight_gradients, chunk.assignments).copy_(activated.mul_(wide).sum(1));
    if (bias_weights_.defined()) pass_back_biases(chunk, gradient, sorted_weight_gradients);
    // From here on, `gate` and `up` hold their gradients.
    pass_.kernels.activate_backward(held_.activation, gate, up, wide.mul_(weights), gate, up);
    work_of(held_.gate_up, chunk).backward({.x = inputs, .out_gradient = both, .x_gradient = gradient});
    add_rows_in_order(x_gradient, tokens, gradient);
  }
  return at::empty({order_.size(0)}, sorted_weight_gradients.options())
      .index_copy_(0, order_, sorted_weight_gradients)
      .view({-1, top_});
}

}  // namespace keel
