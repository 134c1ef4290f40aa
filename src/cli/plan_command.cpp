#include "cli/plan_command.h"

#include "train/training.h"

namespace keel {

void run_plan(const PlanCommand& /*command*/, Console& /*console*/) { throw failure("this version cannot plan."); }

void refuse_before_launch(const RunFile& /*run*/, const Launch& /*launch*/) {}

void choose_layout_together(RunFile& /*run*/, const RankContext& /*context*/) {}

void train_within_plan(const RankContext& context) {
  train(context, [](const Architecture&, const TrainingJob&) { return 0; });
}

}  // namespace keel
