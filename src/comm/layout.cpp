#include "comm/layout.h"

#include "base/error.h"
#include "base/numbers.h"
#include "base/text.h"

namespace keel {
namespace {

int count_shards(const RunFile& run, const Layout& layout, int ranks_per_node) {
  const ShardScope scope = run.config.parallel.shard_within;
  if (layout.zero == 0) return 1;
  if (scope.kind == ShardScope::Kind::all) return layout.replicas();

  std::int64_t shards = scope.ranks;
  if (scope.kind == ShardScope::Kind::node) {
    if (ranks_per_node == 0) {
      throw bad_input("{} is `node`, but the machines hold different numbers of ranks. Give a number of ranks: {}.",
                      run.cite("parallel.shard_within"), list_divisors(layout.replicas()));
    }
    shards = std::clamp(ranks_per_node / layout.tensor, 1, layout.replicas());
  }
  if (layout.replicas() % shards != 0) {
    throw bad_input("{} makes groups of {} ranks, which do not divide data {} x context {} = {}. It can be {}.",
                    run.cite("parallel.shard_within"), shards, layout.data, layout.context, layout.replicas(),
                    list_divisors(layout.replicas()));
  }
  return static_cast<int>(shards);
}

}  // namespace

Coordinates Layout::coordinates(int rank) const {
  return {.tensor = rank % tensor,
          .context = rank / tensor % context,
          .data = rank / (tensor * context) % data,
          .pipeline = rank / (tensor * context * data),
          .expert = rank / tensor % expert};
}

Layout make_layout(const RunFile& run, int ranks, int ranks_per_node) {
  const ParallelConfig& parallel = run.config.parallel;
  const std::int64_t per_copy = parallel.tensor * parallel.pipeline * parallel.context;
  if (ranks % per_copy != 0) {
    const std::int64_t next = round_up(ranks, per_copy);
    throw bad_input(
        "parallel.tensor {} x parallel.pipeline {} x parallel.context {} = {} ranks for each copy of the model, which "
        "does not divide the {} of this run. Use -n {} or -n {}, or make that product {}.",
        parallel.tensor, parallel.pipeline, parallel.context, per_copy, counted(ranks, "rank"),
        next > per_copy ? next - per_copy : next, next > per_copy ? next : 2 * next, list_divisors(ranks));
  }
  Layout layout{.tensor = static_cast<int>(parallel.tensor),
                .context = static_cast<int>(parallel.context),
                .data = static_cast<int>(ranks / per_copy),
                .pipeline = static_cast<int>(parallel.pipeline),
                .interleave = parallel.pipeline > 1 ? static_cast<int>(parallel.interleave) : 1,
                .sequence = parallel.sequence && parallel.tensor > 1,
                .zero = static_cast<int>(parallel.zero),
                .expert = static_cast<int>(parallel.expert)};
  if (layout.replicas() % layout.expert != 0) {
    throw bad_input("{} is {}, but it must divide data {} x context {} = {}. It can be {}; or use -n {}.",
                    run.cite("parallel.expert"), layout.expert, layout.data, layout.context, layout.replicas(),
                    list_divisors(layout.replicas()),
                    round_up(ranks, per_copy * (layout.expert / std::gcd(layout.expert, layout.context))));
  }
  layout.shards = count_shards(run, layout, ranks_per_node);
  return layout;
}

std::string list_divisors(std::int64_t number) {
  std::vector<std::string> divisors;
  for (std::int64_t divisor = 1; divisor <= number; ++divisor) {
    if (number % divisor == 0) divisors.push_back(std::to_string(divisor));
  }
  return either(divisors);
}

}  // namespace keel
