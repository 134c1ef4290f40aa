#include "engine/program.h"

#include <map>
#include <set>

#include "engine/pipeline.h"
#include "support/fixtures.h"

namespace keel::testing {
namespace {

using Kind = Action::Kind;
using ::testing::ElementsAre;

/// An embedding and a head that share unit 0, around layers with a unit each.
Outline make_outline(int layers, int stages) {
  Outline outline{.blocks = {{.name = "embedding", .units = {0}, .backward_reads_weights = false}},
                  .units = {{.name = "words"}}};
  for (int layer = 1; layer <= layers; ++layer) {
    outline.blocks.push_back({.name = fmt::format("layer {}", layer), .units = {layer}, .is_layer = true});
    outline.units.push_back({.name = outline.blocks.back().name});
  }
  outline.blocks.push_back({.name = "head", .units = {0}, .forward_writes_gradients = true});
  outline.stages = balanced_runs(std::vector<double>(outline.blocks.size(), 1), stages);
  return outline;
}

template <typename Check>
void for_each_pipeline(const Check& check) {
  for (const int ranks : {1, 2, 3, 4}) {
    for (int interleave = 1; interleave <= (ranks > 1 ? 3 : 1); ++interleave) {
      for (const int micro_batches : {1, 2, 3, 5, 8, 9}) {
        SCOPED_TRACE(fmt::format("{} ranks x {} stages, {} micro-batches", ranks, interleave, micro_batches));
        check(Layout{.pipeline = ranks, .interleave = interleave}, micro_batches);
      }
    }
  }
}

/// Runs all ranks' programs on a transport that blocks each send and receive until the other side is there.
bool finishes_with_blocking_transfers(const std::vector<Program>& programs) {
  const std::size_t ranks = programs.size();
  std::vector<std::size_t> next(ranks);
  const auto waiting_at = [&](std::size_t rank, Kind kind) {
    const Program& program = programs[rank];
    while (next[rank] < program.size() && program[next[rank]].kind != Kind::send &&
           program[next[rank]].kind != Kind::receive)
      ++next[rank];
    return next[rank] < program.size() && program[next[rank]].kind == kind ? &program[next[rank]] : nullptr;
  };
  for (bool moved = true; std::exchange(moved, false);) {
    for (std::size_t rank = 0; rank < ranks; ++rank) {
      const Action* send = waiting_at(rank, Kind::send);
      if (send == nullptr) continue;
      const std::size_t peer = (rank + (send->direction == Direction::forward ? 1 : ranks - 1)) % ranks;
      const Action* receive = waiting_at(peer, Kind::receive);
      if (receive == nullptr || receive->direction != send->direction) continue;
      EXPECT_EQ(std::pair(send->subject, send->micro_batch), std::pair(receive->subject, receive->micro_batch));
      ++next[rank];
      ++next[peer];
      moved = true;
    }
  }
  return std::ranges::equal(next, programs, {}, {}, &Program::size);
}

TEST(Program, PipelinesCannotDeadlock) {
  for_each_pipeline([](const Layout& layout, int micro_batches) {
    for (const bool training : {true, false}) {
      std::vector<Program> programs(layout.pipeline);
      for (int rank = 0; rank < layout.pipeline; ++rank)
        programs[rank] = write_program(make_outline(12, layout.stages()), {layout, rank}, micro_batches, training);
      EXPECT_TRUE(finishes_with_blocking_transfers(programs));
    }
  });
}

TEST(Program, AMicroBatchIsRetiredOnceAfterItsLastUse) {
  for_each_pipeline([](const Layout& layout, int micro_batches) {
    for (int rank = 0; rank < 2 * layout.pipeline; ++rank) {
      std::set<int> retired;
      for (const Action& action :
           write_program(make_outline(12, layout.stages()), {layout, rank / 2}, micro_batches, rank % 2 == 0)) {
        const bool uses_it = action.computes() || action.kind == Kind::send || action.kind == Kind::receive ||
                             action.kind == Kind::retire;
        EXPECT_FALSE(uses_it && retired.contains(action.micro_batch));
        if (action.kind == Kind::retire) retired.insert(action.micro_batch);
      }
      EXPECT_EQ(retired.size(), micro_batches);
    }
  });
}

TEST(Program, OneForwardOneBackwardBoundsTheMicroBatchesInFlight) {
  for (int rank = 0; rank < 4; ++rank) {
    int in_flight = 0;
    int most = 0;
    const auto events = schedule_pipeline({.pipeline = 4}, 16, true);
    for (const auto& [kind, pass] : events[rank]) {
      if (kind == PipelineEvent::Kind::run) in_flight += pass.direction == Direction::forward ? 1 : -1;
      most = std::max(most, in_flight);
    }
    EXPECT_EQ(most, 4 - rank);
  }
}

/// When the last rank ends, if a layer's forward pass and each half of its backward pass take one unit of time.
int play(const std::vector<Program>& programs, const Outline& outline) {
  std::vector<int> clocks(programs.size());
  std::vector<std::size_t> next(programs.size());
  std::map<std::tuple<int, int, Direction>, int> sent;
  while (!std::ranges::equal(next, programs, {}, {}, &Program::size)) {
    for (std::size_t rank = 0; rank < programs.size(); ++rank) {
      for (; next[rank] < programs[rank].size(); ++next[rank]) {
        const Action& action = programs[rank][next[rank]];
        const std::tuple message{action.subject, action.micro_batch, action.direction};
        if (action.kind == Kind::await_receive && !sent.contains(message)) break;
        if (action.kind == Kind::await_receive) clocks[rank] = std::max(clocks[rank], sent[message]);
        if (action.kind == Kind::send) sent[message] = clocks[rank];
        if (action.computes() && outline.blocks[action.subject].is_layer)
          clocks[rank] += action.kind == Kind::backward && !action.defers ? 2 : 1;
      }
    }
  }
  return std::ranges::max(clocks);
}

TEST(Program, TheZeroBubbleScheduleLeavesAThirdOfTheBubble) {
  for (const int ranks : {2, 4, 8}) {
    Outline outline = make_outline(ranks, ranks);
    for (int rank = 0; rank < ranks; ++rank) outline.stages[rank] = {rank + (rank > 0), rank + 2 + (rank == ranks - 1)};
    ProgramSettings settings{.layout = {.pipeline = ranks}};
    constexpr int micro_batches = 16;
    EXPECT_EQ(play(write_programs(outline, settings, micro_batches, true), outline),
              3 * micro_batches + 3 * (ranks - 1));
    settings.zero_bubble = true;
    EXPECT_EQ(play(write_programs(outline, settings, micro_batches, true), outline), 3 * micro_batches + ranks - 1);
  }
}

TEST(Program, DeferredWorkIsDoneOnceBeforeItsMicroBatchIsRetired) {
  for_each_pipeline([](const Layout& layout, int micro_batches) {
    const std::vector<Program> programs =
        write_programs(make_outline(12, layout.stages()), {.layout = layout, .zero_bubble = true}, micro_batches, true);
    EXPECT_TRUE(finishes_with_blocking_transfers(programs));
    for (const Program& program : programs) {
      std::map<int, std::set<int>> owed;
      for (const Action& action : program) {
        if (action.defers) owed[action.micro_batch].insert(action.subject);
        EXPECT_TRUE(action.kind != Kind::finish_backward || owed[action.micro_batch].erase(action.subject) == 1);
        EXPECT_TRUE(action.kind != Kind::retire || owed[action.micro_batch].empty());
      }
      EXPECT_EQ(std::ranges::count(program, Kind::retire, &Action::kind), micro_batches);
    }
  });
}

/// Follows each unit's weights and gradients through a program.
void expect_state_is_there_when_used(const Program& program, const Outline& outline) {
  std::map<int, Kind> weights;
  std::map<int, Kind> gradients;
  const auto step = [](std::map<int, Kind>& states, const Action& action, Kind before) {
    EXPECT_EQ(states.emplace(action.subject, before).first->second, before);
    states[action.subject] = action.kind;
  };
  for (const Action& action : program) {
    SCOPED_TRACE(describe(action, outline));
    if (action.kind == Kind::gather) step(weights, action, Kind::release);
    if (action.kind == Kind::await_gather) step(weights, action, Kind::gather);
    if (action.kind == Kind::release) step(weights, action, Kind::await_gather);
    if (action.kind == Kind::open_gradients) step(gradients, action, Kind::await_reduce);
    if (action.kind == Kind::reduce) step(gradients, action, Kind::open_gradients);
    if (action.kind == Kind::await_reduce) step(gradients, action, Kind::reduce);
    if (!action.computes()) continue;
    const BlockOutline& block = outline.blocks[action.subject];
    const bool finishes = action.kind == Kind::finish_backward;
    const bool backward = action.kind == Kind::backward || finishes;
    EXPECT_TRUE(weights.at(block.units[0]) == Kind::await_gather || finishes ||
                (backward && !block.backward_reads_weights));
    EXPECT_TRUE(!(backward || block.forward_writes_gradients) || gradients.at(block.units[0]) == Kind::open_gradients);
    // The tied words, the block at work, and the one on its way.
    EXPECT_LE(std::ranges::count_if(weights, [](const auto& unit) { return unit.second != Kind::release; }), 3);
  }
  for (const auto& [unit, state] : weights) EXPECT_EQ(state, Kind::release);
  for (const auto& [unit, state] : gradients) EXPECT_EQ(state, Kind::await_reduce);
}

/// Each unit is settled once, after all of its uses, and few have gradients at a time.
void expect_units_are_settled_in_turn(const Program& program, const Outline& outline) {
  std::set<int> open;
  std::set<int> settled;
  for (const Action& action : program) {
    SCOPED_TRACE(describe(action, outline));
    if (action.kind == Kind::open_gradients) open.insert(action.subject);
    if (action.kind == Kind::settle) {
      EXPECT_TRUE(open.erase(action.subject) == 1 && settled.insert(action.subject).second);
    }
    if (!action.computes()) continue;
    const int unit = outline.blocks[action.subject].units[0];
    EXPECT_FALSE(settled.contains(unit));
    EXPECT_TRUE(action.kind != Kind::backward || open.contains(unit));
    // The tied words, the block at work, and the one being reduced.
    EXPECT_LE(open.size(), 3);
  }
  EXPECT_TRUE(open.empty());
}

TEST(Program, UpdatingInTheBackwardPassSettlesEachUnitAfterItsLastUse) {
  for_each_pipeline([](Layout layout, int micro_batches) {
    layout.data = 2;
    const Outline outline = make_outline(12, layout.stages());
    const std::vector<Program> programs = write_programs(
        outline, {.layout = layout, .recompute = Recompute::full, .keeps_gradients = false}, micro_batches, true);
    EXPECT_TRUE(finishes_with_blocking_transfers(programs));
    for (const Program& program : programs) expect_units_are_settled_in_turn(program, outline);
  });
}

TEST(Program, ShardedStateIsWholeOnlyAroundItsUses) {
  for_each_pipeline([](const Layout& layout, int micro_batches) {
    const Outline outline = make_outline(12, layout.stages());
    for (int rank = 0; rank < layout.pipeline; ++rank) {
      ProgramSettings settings{layout, rank, Offload::all, micro_batches != 3,
                               rank % 2 == 0 ? Recompute::full : Recompute::none};
      settings.zero_bubble = micro_batches % 2 == 1;
      settings.whole_gradients = micro_batches % 3 / 2.0;
      expect_state_is_there_when_used(write_program(outline, settings, micro_batches, true), outline);
    }
  });
}

TEST(Program, GathersAndReductionsOverlapTheNeighbouringBlock) {
  const Outline outline = make_outline(5, 1);
  std::string text;
  for (const Action& action : write_program(outline, {.offload = Offload::all}, 1, true))
    text += describe(action, outline) + "; ";
  EXPECT_THAT(text, ::testing::HasSubstr(
                        "gather layer 3; await gather layer 2; forward layer 2, micro-batch 0; release layer 2;"));
  EXPECT_THAT(text, ::testing::HasSubstr(
                        "backward layer 2, micro-batch 0; release layer 2; await reduce layer 3; reduce layer 2;"));
}

TEST(Program, WholeGradientsAreReducedOnceAnUpdate) {
  const auto reductions_by_unit = [](double share) {
    const ProgramSettings settings{.layout = {.data = 2, .zero = 3, .shards = 2}, .whole_gradients = share};
    std::vector<int> counts(5);
    for (const Action& action : write_program(make_outline(4, 1), settings, 6, true)) {
      if (action.kind == Kind::reduce) ++counts[action.subject];
    }
    return counts;
  };
  EXPECT_THAT(reductions_by_unit(0), ElementsAre(6, 6, 6, 6, 6));
  EXPECT_THAT(reductions_by_unit(0.5), ElementsAre(1, 1, 1, 6, 6));
  EXPECT_THAT(reductions_by_unit(1), ElementsAre(1, 1, 1, 1, 1));
}

TEST(Program, OnlyTheFirstLayersOfAStageAreRecomputed) {
  const ProgramSettings settings{
      .layout = {.pipeline = 2}, .pipeline_rank = 1, .recompute = Recompute::full, .recompute_layers = 2};
  std::set<int> recomputed;
  for (const Action& action : write_program(make_outline(8, 2), settings, 2, true)) {
    if (action.kind == Kind::recompute) recomputed.insert(action.subject);
  }
  EXPECT_THAT(recomputed, ElementsAre(5, 6));
}

TEST(Outline, StagesAreBalancedByCost) {
  EXPECT_THAT(balanced_runs({0, 1, 1, 1, 1, 1, 3}, 2), ElementsAre(Range{0, 5}, Range{5, 7}));
  EXPECT_THAT(balanced_runs({0, 1, 100}, 3), ElementsAre(Range{0, 1}, Range{1, 2}, Range{2, 3}));
}

}  // namespace
}  // namespace keel::testing
