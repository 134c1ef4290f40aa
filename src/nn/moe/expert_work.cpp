#include "nn/moe/expert_work.h"

#include <ATen/ops/empty.h>

#include <numeric>
#include <ranges>

#include "device/device.h"

namespace keel {
namespace {

/// Shares out the `copies` of `tokens`. The first expert has the `longest` run, which takes the most memory, and the
/// others are balanced, which gives the usual time.
std::vector<std::int64_t> rehearsed_counts(std::int64_t experts, std::int64_t tokens, std::int64_t copies,
                                           std::int64_t longest) {
  std::vector<std::int64_t> counts(experts);
  for (std::int64_t expert = 0; expert < experts; ++expert) {
    const std::int64_t share = std::max(copies / (experts - expert), expert == 0 ? longest : 0);
    copies -= counts[expert] = std::min(share, tokens);
  }
  return counts;
}

}  // namespace

ExpertWork::ExpertWork(const Pass& pass, const HeldExperts& held, Sizes sizes, bool saves)
    : pass_(pass),
      kernels_(pass.kernels.experts()),
      held_(held),
      tokens_(sizes.tokens),
      width_(held.gate_up.outputs() / 2),
      groups_on_device_(groups_on_device(pass, held.gate_up) && groups_on_device(pass, held.down)),
      sorted_(sizes.rows, sizes.top, held.numbers.size(), pass.options) {
  const std::int64_t most = sorted_.sources.size(0);
  const std::int64_t usual = std::min(most, with_slack(tokens_ * sizes.top));
  // A workspace may grow with its chunk, so a rehearsal must meet the fullest. A rank with all the experts always has
  // the same number of copies. Any other can count only on a run as long as its own tokens.
  chunk_rows_ = groups_on_device_ || held.numbers.size() == held.all ? usual : tokens_;
  saved_rows_ = saves ? usual : 0;
  if (!groups_on_device_) saved_ = at::empty({std::max(saved_rows_, chunk_rows_), 2 * width_}, pass.options);
  if (held.down.bias_of(0) != nullptr) bias_weights_ = at::empty({most, 1}, pass.options);
}

void ExpertWork::sort(const Tensor& routes, std::int64_t rows) {
  const std::int64_t experts = held_.numbers.size();
  kernels_.sort_tokens(routes, rows, {held_.numbers.begin, 1, experts}, sorted_);
  if (bias_weights_.defined()) bias_weights_.copy_(sorted_.weights.unsqueeze(1)).div_(pass_.mesh.tensor().size());
  chunks_.clear();
  has_run_ = false;
  if (groups_on_device_) saved_.reset();
  if (groups_on_device_ && chunk_rows_ == sorted_.sources.size(0))
    return cut_evenly(rows * std::min(sorted_.places.size(1), experts));

  const std::vector<std::int64_t> counts = pass_.device.read_counts(
      sorted_.counts, rehearsed_counts(experts, routes.size(0), tokens_ * sorted_.places.size(1), tokens_));
  groups_on_device_ ? cut_evenly(std::reduce(counts.begin(), counts.end())) : cut_into_runs(counts);
}

void ExpertWork::cut_into_runs(const std::vector<std::int64_t>& counts) {
  std::int64_t next = 0;
  for (std::int64_t expert = 0; expert < std::ssize(counts); ++expert) {
    for (std::int64_t left = counts[expert]; left > 0;) {
      const std::int64_t rows = std::min(left, chunk_rows_);
      if (chunks_.empty() || chunks_.back().copies.size() + rows > chunk_rows_) chunks_.push_back({{next, next}});
      Chunk& chunk = chunks_.back();
      chunk.runs.push_back({expert, {chunk.copies.size(), chunk.copies.size() + rows}});
      chunk.copies.end = next += rows;
      left -= rows;
    }
  }
}

void ExpertWork::cut_evenly(std::int64_t copies) {
  for (std::int64_t first = 0; first < copies; first += chunk_rows_)
    chunks_.push_back({{first, std::min(copies, first + chunk_rows_)}});
}

ExpertRows ExpertWork::rows_of(const Chunk& chunk) const {
  if (!groups_on_device_) return {.runs = chunk.runs};
  const Range copies = chunk.copies;
  return {.groups = {chunks_.size() == 1 ? sorted_.ends : sorted_.ends.sub(copies.begin).clamp_(0, copies.size()),
                     copies.size()}};
}

Tensor ExpertWork::scratch(std::int64_t width) const { return at::empty({chunk_rows_, width}, pass_.options); }

Tensor ExpertWork::gather(const Tensor& x, const Chunk& chunk, const Tensor& buffer) const {
  Tensor copies = buffer.narrow(0, 0, chunk.copies.size());
  kernels_.permute(x, rows_in(sorted_.sources, chunk.copies), copies);
  return copies;
}

Tensor ExpertWork::activate(const Chunk& chunk, const Tensor& gate_up, const Tensor& buffer) const {
  Tensor result = buffer.narrow(0, 0, chunk.copies.size());
  kernels_.activate(held_.activation, gate_up, rows_in(sorted_.weights, chunk.copies), result);
  return result;
}

Tensor ExpertWork::place_in_saved(const Chunk& chunk) const {
  if (groups_on_device_) return {};
  return saved_.narrow(0, is_saved(chunk) ? chunk.copies.begin : 0, chunk.copies.size());
}

void ExpertWork::add_biases(const Chunk& chunk, const Tensor& results) const {
  for (const auto& [expert, rows] : chunk.runs) {
    const LinearTerm& bias = *held_.down.bias_of(expert);
    rows_in(results, rows)
        .addcmul_(rows_in(bias_weights_, shifted(rows, chunk.copies.begin)), bias.in(bias.parameter->value));
  }
}

void ExpertWork::pass_back_biases(const Chunk& chunk, const Tensor& gradient, const Tensor& weight_gradients) const {
  for (const auto& [expert, rows] : chunk.runs) {
    const LinearTerm& bias = *held_.down.bias_of(expert);
    const Range copies = shifted(rows, chunk.copies.begin);
    const Tensor own = rows_in(gradient, rows);
    const Tensor share = bias.in(bias.parameter->value).div(pass_.mesh.tensor().size());
    pass_.kernels.matmul(own, share.unsqueeze(1), rows_in(weight_gradients, copies).unsqueeze(1), true);
    if (bias.parameter->spec.is_frozen) continue;
    pass_.kernels.matmul(rows_in(bias_weights_, copies).t(), own, bias.in(bias.parameter->gradient).unsqueeze(0), true);
  }
}

void ExpertWork::run(const Tensor& x, const Tensor& out) {
  const Tensor narrow_buffer = scratch(x.size(1));
  const Tensor wide_buffer = scratch(width_);
  if (chunks_.empty()) out.zero_();
  // Chunks that are not saved borrow the memory of those that are, so they go first here and last in pass_back().
  for (const Chunk& chunk : std::views::reverse(chunks_)) {
    const ExpertRows rows = rows_of(chunk);
    const Tensor inputs = gather(x, chunk, narrow_buffer);
    const Tensor gate_up = GroupedWork(pass_, held_.gate_up, rows, chunk_rows_).forward(inputs, place_in_saved(chunk));
    if (groups_on_device_ && is_saved(chunk)) saved_ = gate_up;
    const Tensor results =
        GroupedWork(pass_, held_.down, rows, chunk_rows_).forward(activate(chunk, gate_up, wide_buffer), inputs);
    if (bias_weights_.defined()) add_biases(chunk, results);
    kernels_.combine(results, sorted_, chunk.copies.begin, out, /*accumulate=*/&chunk != &chunks_.back());
  }
  has_run_ = true;
}

void ExpertWork::pass_back(const ExpertBackward& tensors) {
  const std::int64_t hidden = tensors.out_gradient.size(1);
  const Tensor gradient_buffer = scratch(hidden);
  const Tensor narrow_place = place_for(hidden);
  const Tensor wide_place = place_for(width_);
  const Tensor weight_gradients = at::empty(sorted_.weights.sizes(), sorted_.weights.options());
  const auto finish = [&] {
    kernels_.permute(weight_gradients.unsqueeze(1), sorted_.places.view(-1), tensors.weight_gradients.view({-1, 1}));
    if (tensors.on_written) tensors.on_written();
  };
  if (chunks_.empty()) {
    tensors.x_gradient.zero_();
    return finish();
  }

  for (const Chunk& chunk : chunks_) {
    const ExpertRows rows = rows_of(chunk);
    const GroupedWork widening(pass_, held_.gate_up, rows, chunk_rows_);
    const GroupedWork down(pass_, held_.down, rows, chunk_rows_);
    const auto inputs_in = [&](const Tensor& buffer) { return gather(tensors.x(), chunk, buffer); };
    Tensor gate_up = groups_on_device_ ? std::exchange(saved_, {}) : place_in_saved(chunk);
    // A rehearsal saves every chunk. In halves, this takes no more workspace than down_proj's input gradient.
    if (!has_run_ || !is_saved(chunk)) gate_up = widening.forward(inputs_in(gradient_buffer), gate_up, /*pieces=*/2);

    const Tensor gradient = gather(tensors.out_gradient, chunk, gradient_buffer);
    const Tensor wide = down.input_gradient([&] { return activate(chunk, gate_up, wide_place); }, gradient, wide_place);
    // From here on `gate_up` holds its gradient, and `wide` down_proj's input.
    kernels_.activate_backward(held_.activation, gate_up, rows_in(sorted_.weights, chunk.copies), wide,
                               rows_in(weight_gradients, chunk.copies));
    if (bias_weights_.defined()) pass_back_biases(chunk, gradient, weight_gradients);
    kernels_.combine(widening.input_gradient([&] { return inputs_in(narrow_place); }, gate_up, narrow_place), sorted_,
                     chunk.copies.begin, tensors.x_gradient, /*accumulate=*/&chunk != &chunks_.front());
    if (&chunk == &chunks_.back()) finish();

    down.add_gradients([&] { return Tensor(wide); }, gradient);
    widening.add_gradients([&] { return inputs_in(gradient_buffer); }, gate_up);
  }
}

}  // namespace keel
