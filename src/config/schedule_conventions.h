#pragma once

#include "config/run_config.h"

namespace keel {

/// How the tool that a `schedule.style` names counts its way through a schedule.
struct ScheduleConventions {
  bool counts_skipped_updates = false;
  double lag = 0;  ///< Its counter starts this far below 0, as it moves only after an update.
  bool rounds_warmup_up = false;
  double least_warmup = 0;
  bool warmup_adds_to_length = false;
  bool counts_samples = false;  ///< Its floor of 1 is then a fraction of an update.
};

constexpr ScheduleConventions conventions_of(ScheduleStyle style) {
  switch (style) {
    case ScheduleStyle::transformers:
      break;
    case ScheduleStyle::megatron:
      return {.counts_samples = true};
    case ScheduleStyle::deepspeed:
      return {.lag = 1, .rounds_warmup_up = true, .least_warmup = 2};
    case ScheduleStyle::transformer_xl:
      return {.warmup_adds_to_length = true};
  }
  return {.counts_skipped_updates = true, .rounds_warmup_up = true};
}

}  // namespace keel
