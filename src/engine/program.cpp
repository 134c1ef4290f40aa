#include "engine/program.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <deque>
#include <functional>
#include <map>

#include "engine/pipeline.h"

namespace keel {
namespace {

using Kind = Action::Kind;

/// Writes the computation and the pipeline's traffic.
class PassWriter {
 public:
  PassWriter(const Outline& outline, const ProgramSettings& settings, bool training)
      : outline_(outline), settings_(settings), training_(training) {}

  Program write(const std::vector<PipelineEvent>& events) {
    for (const auto& [kind, pass] : events) {
      if (kind == PipelineEvent::Kind::run) finish_deferred(settings_.pipeline_rank);
      if (kind == PipelineEvent::Kind::run) run(pass);
      if (kind == PipelineEvent::Kind::send) send(pass);
      if (kind == PipelineEvent::Kind::receive && travels(pass)) program_.push_back(transfer(Kind::receive, pass));
    }
    finish_deferred(0);
    for (const auto& [direction, pass] : last_sent_) program_.push_back(transfer(Kind::await_send, pass));
    return std::move(program_);
  }

  /// All micro-batches pass a block before any passes the next, so that its gradients are complete at once. The stages
  /// therefore take turns.
  Program write_block_by_block(int micro_batches) {
    const auto stages = static_cast<int>(outline_.stages.size());
    for (int turn = 0; turn < 2 * stages; ++turn) {
      const bool forward = turn < stages;
      const Direction direction = forward ? Direction::forward : Direction::backward;
      const int stage = forward ? turn : 2 * stages - 1 - turn;
      if (stage % settings_.layout.pipeline != settings_.pipeline_rank) continue;
      if (turn % stages > 0)
        transfer_all(Kind::receive, Kind::await_receive, {direction, stage + (forward ? -1 : 1)}, micro_batches);
      for (std::int64_t i = 0; i < outline_.stages[stage].size(); ++i) {
        for (StagePass pass{direction, stage}; pass.micro_batch < micro_batches; ++pass.micro_batch) compute(pass, i);
      }
      if ((turn + 1) % stages > 0) transfer_all(Kind::send, Kind::await_send, {direction, stage}, micro_batches);
    }
    for (int index = 0; index < micro_batches; ++index)
      program_.push_back({.kind = Kind::retire, .micro_batch = index});
    return std::move(program_);
  }

 private:
  void transfer_all(Kind start, Kind await, StagePass pass, int micro_batches) {
    for (; travels(pass) && pass.micro_batch < micro_batches; ++pass.micro_batch)
      program_.insert(program_.end(), {transfer(start, pass), transfer(await, pass)});
  }

  Action transfer(Kind kind, const StagePass& pass) const {
    const Range blocks = outline_.stages[pass.stage];
    const std::int64_t producer = (pass.direction == Direction::forward ? blocks.end : blocks.begin) - 1;
    return {kind, static_cast<int>(producer), pass.micro_batch, pass.direction};
  }

  /// Frozen stages at the front need no gradients.
  bool travels(const StagePass& pass) const {
    return pass.direction == Direction::forward || outline_.blocks[transfer(Kind::send, pass).subject].has_backward;
  }

  /// One message in each direction is in flight at a time, which bounds their memory.
  void send(const StagePass& pass) {
    if (travels(pass)) {
      if (last_sent_.contains(pass.direction))
        program_.push_back(transfer(Kind::await_send, last_sent_[pass.direction]));
      program_.push_back(transfer(Kind::send, pass));
      last_sent_[pass.direction] = pass;
    }
    defers(pass) ? deferred_.push_back(pass) : retire_if_last(pass);
  }

  /// The zero-bubble schedule (Qi et al.'s ZB-H1) passes gradients on before it computes those of the weights.
  bool defers(const StagePass& pass) const {
    return settings_.zero_bubble && pass.direction == Direction::backward && pass.stage > 0;
  }

  bool defers(const StagePass& pass, int block) const {
    return defers(pass) && outline_.blocks[block].is_layer && outline_.blocks[block].has_backward;
  }

  /// Rank r stays r passes behind, which leaves it work for the end, when the ranks before it would still be busy.
  void finish_deferred(std::size_t left) {
    for (; deferred_.size() > left; deferred_.pop_front()) {
      const StagePass& pass = deferred_.front();
      const Range blocks = outline_.stages[pass.stage];
      for (auto block = static_cast<int>(blocks.end - 1); block >= blocks.begin; --block) {
        if (defers(pass, block)) program_.push_back({Kind::finish_backward, block, pass.micro_batch});
      }
      retire_if_last(pass);
    }
  }

  void run(const StagePass& pass) {
    const bool forward = pass.direction == Direction::forward;
    const StagePass source{pass.direction, pass.stage + (forward ? -1 : 1), pass.micro_batch};
    if (source.stage >= 0 && source.stage < std::ssize(outline_.stages) && travels(source))
      program_.push_back(transfer(Kind::await_receive, source));

    for (std::int64_t i = 0; i < outline_.stages[pass.stage].size(); ++i) compute(pass, i);
    const bool is_sent_on = forward ? pass.stage + 1 < std::ssize(outline_.stages) : pass.stage > 0;
    if (!is_sent_on) retire_if_last(pass);
  }

  /// The pass over the block that it meets after `passed` others of its stage.
  void compute(const StagePass& pass, std::int64_t passed) {
    const bool forward = pass.direction == Direction::forward;
    const Range blocks = outline_.stages[pass.stage];
    const auto block = static_cast<int>(forward ? blocks.begin + passed : blocks.end - 1 - passed);
    const Saving saving = saving_for(block, blocks);
    if (!forward && saving == Saving::nothing) return;
    if (!forward && saving == Saving::inputs) {
      program_.push_back(
          {.kind = Kind::recompute, .subject = block, .micro_batch = pass.micro_batch, .saving = Saving::everything});
    }
    program_.push_back({.kind = forward ? Kind::forward : Kind::backward,
                        .subject = block,
                        .micro_batch = pass.micro_batch,
                        .saving = saving,
                        .defers = defers(pass, block)});
  }

  void retire_if_last(const StagePass& pass) {
    const int ranks = settings_.layout.pipeline;
    const bool is_last_here = training_ ? pass.direction == Direction::backward && pass.stage < ranks
                                        : pass.stage + ranks >= std::ssize(outline_.stages);
    if (is_last_here) program_.push_back({.kind = Kind::retire, .micro_batch = pass.micro_batch});
  }

  Saving saving_for(int block, Range stage) const {
    if (!training_) return Saving::nothing;
    if (!settings_.recompute_layers) return saving_of(outline_.blocks[block], settings_.recompute);
    const auto first = outline_.blocks.begin();
    const auto layers_before = std::count_if(first + stage.begin, first + block, std::mem_fn(&BlockOutline::is_layer));
    return saving_of(outline_.blocks[block],
                     layers_before < *settings_.recompute_layers ? settings_.recompute : Recompute::none);
  }

  const Outline& outline_;
  const ProgramSettings& settings_;
  bool training_;
  Program program_;
  std::map<Direction, StagePass> last_sent_;
  std::deque<StagePass> deferred_;
};

/// Adds the movement of weights and gradients around a program's computations, which it calls steps.
class StateWriter {
 public:
  StateWriter(const Outline& outline, const ProgramSettings& settings, const Program& passes)
      : outline_(outline), settings_(settings), passes_(passes) {
    steps_.reserve(std::ranges::count_if(passes, &Action::computes));
    for (const Action& action : passes) {
      if (action.computes()) steps_.push_back({action});
    }
  }

  Program write(bool settles) {
    move_weights();
    if (settings_.overlap) gather_updates();
    settles ? settle_gradients() : move_gradients();
    std::size_t size = at_start_.size() + passes_.size() + at_end_.size();
    for (const Step& step : steps_) size += step.before.size() + step.after.size();
    Program program;
    program.reserve(size);
    auto step = steps_.begin();
    const auto append = [&program](const Program& actions) {
      program.insert(program.end(), actions.begin(), actions.end());
    };
    append(at_start_);
    for (const Action& action : passes_) {
      if (action.computes()) append(step->before);
      program.push_back(action);
      if (action.computes()) append((step++)->after);
    }
    append(at_end_);
    return program;
  }

 private:
  struct Step {
    Action action;
    Program before;
    Program after;
  };

  /// The steps, first to last inclusive, for which a unit's whole weights or gradients exist.
  struct Lease {
    int unit;
    int first;
    int last;
  };

  Residency residency_of(int unit) const {
    return residency_for(settings_.layout, settings_.offload, outline_.units[unit].of_experts,
                         settings_.keeps_gradients);
  }

  bool shards_gradients(int unit) const { return residency_of(unit).gradients == GradientStorage::shard; }

  /// In order of their first steps. Uses at most `reach` steps apart share a lease. So do two blocks' uses in one
  /// micro-batch: tied weights would be needed again at the peak anyway.
  std::vector<Lease> find_leases(const std::function<bool(const Action&, int unit)>& uses,
                                 const std::function<int(int unit)>& reach) const {
    std::vector<Lease> leases;
    std::map<int, std::size_t> latest;
    for (int index = 0; index < std::ssize(steps_); ++index) {
      const Action& action = steps_[index].action;
      for (const int unit : outline_.blocks[action.subject].units) {
        if (!uses(action, unit)) continue;
        if (latest.contains(unit)) {
          Lease& lease = leases[latest[unit]];
          const Action& before = steps_[lease.last].action;
          const bool is_tied_use = before.micro_batch == action.micro_batch && before.subject != action.subject;
          if (index - lease.last <= reach(unit) || is_tied_use) {
            lease.last = index;
            continue;
          }
        }
        latest[unit] = leases.size();
        leases.push_back({unit, index, index});
      }
    }
    return leases;
  }

  void move_weights() {
    const auto reads = [this](const Action& action, int unit) {
      return residency_of(unit).whole_weights_are_transient && action.kind != Kind::finish_backward &&
             (action.kind != Kind::backward || outline_.blocks[action.subject].backward_reads_weights);
    };
    const int lead = settings_.overlap ? 1 : 0;
    const std::vector<Lease> leases = find_leases(reads, [lead](int /*unit*/) { return 1 + lead; });
    for (const Lease& lease : leases)
      steps_[std::max(0, lease.first - lead)].before.push_back({Kind::gather, lease.unit});
    for (const Lease& lease : leases) {
      steps_[lease.first].before.push_back({Kind::await_gather, lease.unit});
      steps_[lease.last].after.push_back({Kind::release, lease.unit});
    }
  }

  /// Under ZeRO 1 and 2, the other ranks' parts of the last update arrive while the first micro-batch goes forward.
  void gather_updates() {
    const auto reads = [this](const Action& /*action*/, int unit) {
      return outline_.units[unit].is_trained && residency_of(unit).gathers_updates;
    };
    for (const Lease& lease : find_leases(reads, [this](int /*unit*/) { return static_cast<int>(steps_.size()); })) {
      at_start_.push_back({Kind::gather, lease.unit});
      steps_[lease.first].before.push_back({Kind::await_gather, lease.unit});
    }
  }

  /// The units of that share of this rank's trained blocks. They are the first, as a backward pass ends with those and
  /// has nothing left to hide their reductions behind.
  std::set<int> units_reduced_once() const {
    const auto is_sharded = [this](int unit) { return outline_.units[unit].is_trained && shards_gradients(unit); };
    std::vector<int> blocks;
    for (int stage = settings_.pipeline_rank; stage < std::ssize(outline_.stages); stage += settings_.layout.pipeline) {
      for (auto block = static_cast<int>(outline_.stages[stage].begin); block < outline_.stages[stage].end; ++block) {
        if (std::ranges::any_of(outline_.blocks[block].units, is_sharded)) blocks.push_back(block);
      }
    }
    blocks.resize(std::lround(settings_.whole_gradients * static_cast<double>(blocks.size())));
    std::set<int> units;
    for (const int block : blocks)
      std::ranges::copy_if(outline_.blocks[block].units, std::inserter(units, units.end()), is_sharded);
    return units;
  }

  /// By last step, so that a step ends the reductions before it and only then starts its own.
  std::vector<Lease> find_gradient_leases(const std::function<int(int unit)>& reach) const {
    const auto writes = [this](const Action& action, int unit) {
      if (!outline_.units[unit].is_trained) return false;
      const bool is_graded_forward = action.kind == Kind::forward && action.saving != Saving::nothing;
      if (action.kind == Kind::finish_backward) return !outline_.units[unit].of_experts;
      return action.kind == Kind::backward ||
             (is_graded_forward && outline_.blocks[action.subject].forward_writes_gradients);
    };
    std::vector<Lease> leases = find_leases(writes, reach);
    std::ranges::stable_sort(leases, {}, &Lease::last);
    return leases;
  }

  void move_gradients() {
    const int count = static_cast<int>(steps_.size());
    const std::set<int> once = units_reduced_once();
    const auto is_transient = [&](int unit) { return shards_gradients(unit) && !once.contains(unit); };
    for (const Lease& lease : find_gradient_leases([&](int unit) { return is_transient(unit) ? 1 : count; })) {
      const bool transient = is_transient(lease.unit);
      // Those that last come before any activation, so they leave no gaps and every micro-batch has the same peak.
      if (shards_gradients(lease.unit))
        (transient ? steps_[lease.first].before : at_start_).push_back({Kind::open_gradients, lease.unit});
      steps_[lease.last].after.push_back({Kind::reduce, lease.unit});
      // An offloaded gradient holds pinned memory until it is awaited.
      const bool is_downloaded = shards_gradients(lease.unit) && settings_.offload != Offload::none;
      const bool can_last_to_end = !(transient || is_downloaded) || lease.last + 1 == count;
      Program& ending = !settings_.overlap ? steps_[lease.last].after
                        : can_last_to_end  ? at_end_
                                           : steps_[lease.last + 1].after;
      ending.push_back({Kind::await_reduce, lease.unit});
    }
  }

  /// A unit's gradients exist from their first term to their last, so tied weights wait for both of theirs.
  void settle_gradients() {
    const int count = static_cast<int>(steps_.size());
    const int lag = settings_.overlap && settings_.layout.replicas() > 1 ? 1 : 0;
    const auto settle = [](Program& place, int unit) {
      place.insert(place.end(), {{Kind::await_reduce, unit}, {Kind::settle, unit}});
    };
    std::set<int> opened;
    for (const Lease& lease : find_gradient_leases([count](int /*unit*/) { return count; })) {
      opened.insert(lease.unit);
      steps_[lease.first].before.push_back({Kind::open_gradients, lease.unit});
      steps_[lease.last].after.push_back({Kind::reduce, lease.unit});
      if (!is_shared_with_other_stages(lease.unit))
        settle(steps_[std::min(lease.last + lag, count - 1)].after, lease.unit);
    }
    for (int unit = 0; unit < std::ssize(outline_.units); ++unit) {
      if (!outline_.units[unit].is_trained || !is_shared_with_other_stages(unit)) continue;
      if (!opened.contains(unit)) at_end_.insert(at_end_.end(), {{Kind::open_gradients, unit}, {Kind::reduce, unit}});
      settle(at_end_, unit);
    }
  }

  bool is_shared_with_other_stages(int unit) const {
    const std::set<int> holders = outline_.holders_of(unit, settings_.layout.pipeline);
    return holders.size() > 1 && holders.contains(settings_.pipeline_rank);
  }

  const Outline& outline_;
  const ProgramSettings& settings_;
  const Program& passes_;
  std::vector<Step> steps_;
  Program at_start_;
  Program at_end_;
};

Program program_of(const std::vector<PipelineEvent>& events, const Outline& outline, const ProgramSettings& settings,
                   bool training) {
  const Program passes = PassWriter(outline, settings, training).write(events);
  return StateWriter(outline, settings, passes).write(/*settles=*/false);
}

Program settling_program(const Outline& outline, ProgramSettings settings, int micro_batches) {
  // The stages take turns, so there is no bubble for deferred work to fill.
  settings.zero_bubble = false;
  const Program passes = PassWriter(outline, settings, /*training=*/true).write_block_by_block(micro_batches);
  return StateWriter(outline, settings, passes).write(/*settles=*/true);
}

}  // namespace

Residency residency_for(const Layout& layout, Offload offload, bool of_experts, bool keeps_gradients) {
  const int zero = (of_experts ? layout.expert_shards() : layout.shards) > 1 ? layout.zero : 0;
  const GradientStorage kept = zero >= 2 || offload == Offload::all ? GradientStorage::shard : GradientStorage::whole;
  const bool is_transient = zero >= 3 || offload == Offload::all;
  return {.whole_weights_are_transient = is_transient,
          .gradients = keeps_gradients ? kept : GradientStorage::none,
          .gathers_updates = zero > 0 && !is_transient};
}

ProgramSettings program_settings(const RunConfig& config, const Layout& layout, int pipeline_rank,
                                 bool keeps_gradients) {
  return {.layout = layout,
          .pipeline_rank = pipeline_rank,
          .offload = config.memory.offload,
          .overlap = config.parallel.overlap,
          .recompute = config.memory.recompute,
          .recompute_layers = config.memory.recompute_layers,
          .keeps_gradients = keeps_gradients,
          .zero_bubble = config.parallel.zero_bubble,
          .whole_gradients = config.memory.whole_gradients.value_or(0)};
}

Saving saving_of(const BlockOutline& block, Recompute recompute) {
  if (!block.has_backward) return Saving::nothing;
  if (!block.is_layer || recompute == Recompute::none) return Saving::everything;
  return recompute == Recompute::full ? Saving::inputs : Saving::costly_results;
}

Program write_program(const Outline& outline, const ProgramSettings& settings, int micro_batches, bool training) {
  if (training && !settings.keeps_gradients) return settling_program(outline, settings, micro_batches);
  const auto events = schedule_pipeline(settings.layout, micro_batches, training);
  return program_of(events[settings.pipeline_rank], outline, settings, training);
}

std::vector<Program> write_programs(const Outline& outline, const ProgramSettings& settings, int micro_batches,
                                    bool training) {
  const bool settles = training && !settings.keeps_gradients;
  const auto events = schedule_pipeline(settings.layout, settles ? 0 : micro_batches, training);
  std::vector<Program> programs;
  ProgramSettings own = settings;
  for (own.pipeline_rank = 0; own.pipeline_rank < settings.layout.pipeline; ++own.pipeline_rank) {
    programs.push_back(settles ? settling_program(outline, own, micro_batches)
                               : program_of(events[own.pipeline_rank], outline, own, training));
  }
  return programs;
}

std::string describe(const Action& action, const Outline& outline) {
  constexpr std::array verbs{"forward", "recompute",     "backward", "finish backward", "send",    "await send",
                             "receive", "await receive", "gather",   "await gather",    "release", "open gradients",
                             "reduce",  "await reduce",  "settle",   "retire"};
  const char* verb = verbs.at(static_cast<std::size_t>(action.kind));
  if (action.kind == Kind::retire) return fmt::format("{} micro-batch {}", verb, action.micro_batch);
  if (action.kind >= Kind::gather) return fmt::format("{} {}", verb, outline.units[action.subject].name);
  const char* what = action.computes() ? "" : action.direction == Direction::forward ? "outputs of " : "gradients for ";
  return fmt::format("{} {}{}, micro-batch {}", verb, what, outline.blocks[action.subject].name, action.micro_batch);
}

}  // namespace keel
