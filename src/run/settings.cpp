#include "run/settings.h"

#include "config/validation.h"
#include "optim/choice.h"
#include "optim/optimizer.h"
#include "optim/schedule.h"

namespace keel {

void report_idle_settings(const RunFile& run, int shards, Reporter& reporter) {
  std::vector<IdleSetting> idle = idle_optimizer_settings(run.config, *run.registry);
  std::ranges::copy(idle_schedule_settings(run.config), std::back_inserter(idle));
  warn_of_idle_settings(run, shards, reporter, idle);
}

}  // namespace keel
