#include "plan/plan.h"

#include <list>
#include <set>

#include "plan/rehearsal/schedule_check.h"

namespace keel {
namespace {

/// The model's blocks and their places, and the pipeline ranks that are alike.
struct Anatomy {
  explicit Anatomy(const Job& job)
      : model(job.model(job.fullest_tensor_rank())),
        outline(outline_model(model, job.layout.stages(), *job.config.data.seq_length)),
        kinds(find_kinds(model, outline)) {
    const int ranks = job.layout.pipeline;
    std::map<std::vector<int>, std::size_t> by_contents;
    for (int rank = 0; rank < ranks; ++rank) {
      // With a zero-bubble schedule a later rank holds fewer activations but more deferred work.
      std::vector<int> contents{rank == 0, rank == ranks - 1, job.config.parallel.zero_bubble ? rank : 0};
      for (int stage = rank; stage < job.layout.stages(); stage += ranks) {
        const Range blocks = outline.stages[stage];
        contents.insert(contents.end(), kinds.blocks.begin() + blocks.begin, kinds.blocks.begin() + blocks.end);
        contents.push_back(-1);
      }
      const auto [entry, is_new] = by_contents.emplace(contents, alike.size());
      if (is_new) alike.emplace_back();
      alike[entry->second].push_back(rank);
    }
  }

  Model model;
  Outline outline;
  Kinds kinds;
  std::vector<std::vector<int>> alike;  // The first of each has the most micro-batches in flight.
};

}  // namespace

const RankKind& Plan::fullest() const {
  return *std::ranges::max_element(kinds, {}, [](const RankKind& kind) { return kind.memory.peak(); });
}

const RankKind& Plan::kind_of(int rank) const {
  const int pipeline_rank = job.layout.coordinates(rank).pipeline;
  return *std::ranges::find_if(
      kinds, [&](const RankKind& kind) { return std::ranges::count(kind.pipeline_ranks, pipeline_rank) > 0; });
}

bool Plan::ranks_fit() const {
  return !job.cluster.rank_limit || fullest().memory.peak() <= job.cluster.rank_limit->bytes;
}

bool Plan::machines_fit() const { return !job.cluster.machine_limit || host_bytes <= job.cluster.machine_limit->bytes; }

Plan make_plan(const Job& job, Rehearser& rehearser) {
  const Anatomy anatomy(job);
  Plan plan{.job = job, .parameters = count_parameters(anatomy.model)};
  std::list<Rehearsal> rehearsals;
  std::vector<RankCosts> costs(job.layout.pipeline);
  std::vector<std::int64_t> hosts(costs.size());
  std::vector<std::int64_t> offloads(costs.size());
  for (const std::vector<int>& pipeline_ranks : anatomy.alike) {
    const int rank = job.rank_at({.tensor = job.fullest_tensor_rank(), .pipeline = pipeline_ranks.front()});
    const Rehearsal& rehearsal = rehearsals.emplace_back(rehearser.rehearse(
        job, job.model(job.fullest_tensor_rank()), rank, {micro_batches_to_peak(job), /*evaluates=*/true}));
    const FileFootprint files = file_footprint(anatomy.model, rehearsal.slots, job);
    const RankMemory memory = account_for(rehearsal, files, job);
    plan.kinds.push_back({pipeline_ranks, rank, memory});
    plan.checkpoint_bytes = rehearsal.checkpoint_bytes;
    for (const int pipeline_rank : pipeline_ranks) {
      costs[pipeline_rank].book = &rehearsal.training;
      hosts[pipeline_rank] = memory.host;
      offloads[pipeline_rank] = memory.file;
    }
  }
  plan.host_bytes = on_fullest_machine(hosts, job);
  plan.offload_bytes = on_fullest_machine(offloads, job);
  plan.timing = estimate_update(job, anatomy.outline, anatomy.kinds, costs);
  return plan;
}

void check_schedule(const Job& job, Rehearser& rehearser) {
  const Layout& layout = job.layout;
  if (layout.ranks() == 1) return;
  const Anatomy anatomy(job);
  std::list<Rehearsal> rehearsals;
  std::map<int, const Rehearsal*> by_rank;
  for (const int tensor : std::set{0, layout.tensor - 1}) {
    for (const int replica : std::set{0, layout.replicas() - 1}) {
      const auto rank_at = [&](int pipeline_rank) {
        return job.rank_at({tensor, replica % layout.context, replica / layout.context, pipeline_rank});
      };
      for (const std::vector<int>& pipeline_ranks : anatomy.alike) {
        const int rank = rank_at(pipeline_ranks.front());
        rehearsals.push_back(rehearser.rehearse(job, job.model(rank), rank, {1, /*evaluates=*/true}));
        for (const int pipeline_rank : pipeline_ranks) by_rank[rank_at(pipeline_rank)] = &rehearsals.back();
      }
    }
  }
  for (const bool training : {true, false}) {
    const std::vector<Program> programs =
        write_programs(anatomy.outline, job.program_settings(), micro_batches_to_settle(job), training);
    std::vector<Script> scripts;
    scripts.reserve(by_rank.size());
    for (const auto& [rank, rehearsal] : by_rank) {
      scripts.push_back({rank, programs[layout.coordinates(rank).pipeline],
                         training ? &rehearsal->training : &rehearsal->evaluation});
    }
    check_scripts(scripts, anatomy.outline, anatomy.kinds);
  }
}

}  // namespace keel
