#include "train/evaluation.h"

#include <numeric>

namespace keel {

Evaluation evaluate(Trainer& trainer, const BatchFeed& feed, const Dataset& dataset,
                    std::optional<std::int64_t> most_batches) {
  const std::int64_t end =
      most_batches > 0 ? std::min(dataset.size(), *most_batches * feed.global_batch()) : dataset.size();
  const Statistics& statistics = trainer.engine().model().statistics;
  double loss_sum = 0;
  std::vector<double> sums(statistics.size());
  BatchCounts counts;
  for (std::int64_t first = 0; first < end; first += feed.global_batch()) {
    std::vector<std::int64_t> samples(std::min(feed.global_batch(), dataset.size() - first));
    std::iota(samples.begin(), samples.end(), first);
    const auto transformed = feed.transformer()(dataset, samples, 0);
    const FedBatch batch = feed.feed(*transformed, samples, 0);
    const BatchTotals totals = trainer.evaluate(batch.workload);
    loss_sum += totals.loss_sum;
    std::ranges::transform(sums, totals.sums, sums.begin(), std::plus());
    counts.samples += batch.workload.samples;
    counts.tokens += batch.workload.tokens;
    counts.targets += batch.workload.targets;
  }
  return {.loss = trainer.mean_loss(loss_sum, counts),
          .metrics = statistics.values(sums, counts, Purpose::evaluate),
          .labelled_tokens = counts.targets};
}

}  // namespace keel
