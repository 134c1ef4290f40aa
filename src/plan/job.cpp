#include "plan/job.h"

#include "optim/choice.h"
#include "optim/optimizer.h"
#include "train/batch_feed.h"

namespace keel {

std::int64_t Job::micro_batch_tokens() const {
  return keel::micro_batch_tokens(config.train, *config.data.seq_length, longest, layout.data);
}

std::int64_t Job::micro_batches() const {
  return most_micro_batches(config.train, *config.data.seq_length, longest, layout.data);
}

std::int64_t sequence_length(const RunConfig& config, const Architecture& architecture) {
  return config.data.seq_length.value_or(std::clamp<std::int64_t>(architecture.max_positions, 2, 2048));
}

Job make_job(const RunFile& run, const Architecture& architecture, const MethodSetup& method, const Cluster& cluster) {
  Job job{&architecture, method,
          run.config,    make_layout(run, cluster.ranks, cluster.ranks_per_machine),
          cluster,       sequence_length(run.config, architecture)};
  method.check_layout(architecture, run, job.layout);
  job.config.data.seq_length = job.longest;
  job.chooses_micro_batch = run.config.train.micro_batch == 0;
  if (job.chooses_micro_batch) job.config.train.micro_batch = 1;
  job.registry = run.registry;
  job.keeps_gradients = make_optimizer(run.config.optimizer, *run.registry)->policy().keeps_gradients;
  return job;
}

}  // namespace keel
