#include "nn/head/whole_logits.h"

#include <ATen/ops/zeros.h>

#include "device/device.h"
#include "device/foreign.h"
#include "kernels/autograd.h"
#include "nn/rank_builder.h"

namespace keel {

DeclaredObjective::DeclaredObjective(ModelBuilder& builder) : functions(rank_builder(builder).objective()) {
  if (!functions) return;
  const auto per_target = [](std::span<const double> sum, const BatchCounts& counts) {
    return sum[0] / static_cast<double>(std::max<std::int64_t>(counts.targets, 1));
  };
  sums.reserve(functions->measures.size());
  for (const Objective::Measure& measure : functions->measures) {
    sums.push_back(builder.statistic({.figures = {{measure.name, per_target, Figure::Merge::none}},
                                      .in_training = sums.empty() && functions->first_is_loss,
                                      .in_evaluation = true}));
  }
}

bool DeclaredObjective::needs_whole_logits(const Pass& pass) const {
  return functions && (functions->first_is_loss || pass.purpose == Purpose::evaluate);
}

WholeLogits::WholeLogits(const Pass& pass, const DeclaredObjective& objective, std::int64_t most_rows,
                         std::int64_t vocabulary)
    : pass_(pass), objective_(objective), most_rows_(most_rows), vocabulary_(vocabulary) {}

Range WholeLogits::share_of_rank(int rank) const { return even_part(vocabulary_, 1, rank, pass_.mesh.tensor().size()); }

Tensor WholeLogits::gather(const Tensor& own) const {
  Group& group = pass_.mesh.tensor();
  Tensor whole = at::zeros({most_rows_, vocabulary_}, pass_.options.dtype(at::kFloat));
  if (group.size() == 1) {
    whole.narrow(0, 0, own.size(0)).copy_(own);
    return whole;
  }
  const Tensor shares = at::zeros({group.size(), most_rows_, divide_up(vocabulary_, group.size())}, pass_.options);
  shares[group.rank()].narrow(0, 0, own.size(0)).narrow(1, 0, own.size(1)).copy_(own);
  group.all_gather({{shares, shares[group.rank()]}}).wait();
  for (int rank = 0; rank < group.size(); ++rank) {
    const Range share = share_of_rank(rank);
    whole.narrow(1, share.begin, share.size()).copy_(shares[rank].narrow(1, 0, share.size()));
  }
  return whole;
}

Tensor WholeLogits::measure(const Tensor& own, const Tensor& targets, double gradient_scale) const {
  const bool training = pass_.purpose == Purpose::train;
  const int rank = pass_.mesh.tensor().rank();
  const std::int64_t rows = own.size(0);
  const LogitChunk chunk{gather(own), at::zeros({most_rows_}, targets.options())};
  chunk.targets.narrow(0, 0, rows).copy_(targets);
  chunk.logits.requires_grad_(training);
  const auto& measures = objective_.functions->measures;
  for (std::int64_t i = 0; i < (training ? 1 : std::ssize(measures)); ++i) {
    const at::AutoGradMode recording(training);
    // Each may change its chunk, so all but the last get a copy.
    const bool is_last = training || i + 1 == std::ssize(measures);
    const Tensor values = measures[i](is_last ? chunk : LogitChunk{chunk.logits.clone(), chunk.targets.clone()});
    if (rank == 0) objective_.sums[i].add(pass_, values.detach().narrow(0, 0, rows).sum(pass_.device.total_type()));
    if (!training) continue;
    const Tensor weights = at::zeros({most_rows_}, values.options());
    weights.narrow(0, 0, rows).fill_(gradient_scale);
    call_foreign_on_tensors(measures[i].culprit, [&] { run_backward({values}, {weights}); });
  }
  if (!training) return {};
  return chunk.logits.grad().narrow(0, 0, rows).narrow(1, share_of_rank(rank).begin, own.size(1));
}

}  // namespace keel
