#pragma once

#include "cli/arguments.h"
#include "launch/console.h"

namespace keel {

void run_plan(const PlanCommand& command, Console& console);

}  // namespace keel
