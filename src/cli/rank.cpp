#include "cli/rank.h"

#include <c10/util/Exception.h>
#include <sys/prctl.h>

#include <csignal>
#include <thread>

#include "cli/console.h"
#include "cli/launch/environment.h"
#include "cli/launch/launcher.h"
#include "cli/plan_command.h"
#include "cli/relay.h"
#include "compat/batch_arithmetic.h"
#include "config/validation.h"
#include "train/evaluation.h"

namespace keel {
namespace {

/// Where a rank's words go: to its supervisor, or else to the user.
class RankOutput {
 public:
  RankOutput(const Placement& placement, std::FILE* status)
      : placement_(placement), supervised_(is_supervised()), console_(status), relay_([](std::string_view line) {
          std::fwrite(line.data(), 1, line.size(), stdout);
          std::fflush(stdout);
        }) {}

  Observer& observer() {
    return placement_.rank > 0 ? silent_ : supervised_ ? static_cast<Observer&>(relay_) : console_;
  }

  /// Returns the status to exit with.
  ExitStatus report_shared(const Error& error) {
    if (supervised_) {
      relay_.failed(error);
      // The supervisor has the status. Any other would make mpirun drop output that is still on its way.
      return ExitStatus::done;
    }
    if (placement_.rank == 0) console_.error(error.what());
    return error.status();
  }

  ExitStatus report_own(const Error& error) {
    // Rank 0 has probably met the same fault, and once it exits the launcher ends the others.
    if (placement_.rank > 0) std::this_thread::sleep_for(std::chrono::milliseconds(supervised_ ? 500 : 5000));
    const Error named =
        placement_.rank == 0 ? error : Error(error.status(), fmt::format("rank {}: {}", placement_.rank, error.what()));
    supervised_ ? relay_.failed(named) : console_.error(named.what());
    return error.status();
  }

 private:
  const Placement& placement_;
  bool supervised_;
  Console console_;
  Relay relay_;
  Observer silent_;
};

}  // namespace

ExitStatus run_rank(const RunCommand& command, const Placement& placement) {
  // No rank outlives a supervisor or an mpirun that was killed.
  if (is_supervised()) ::prctl(PR_SET_PDEATHSIG, SIGKILL);
  RankOutput output(placement, command.trains ? stdout : stderr);
  try {
    RunFile run = import_run(command.request, ImportPurpose::run);
    validate(run);
    if (!is_supervised() && placement.ranks > 1) yield_to_launcher(run, placement);
    settle_batch(run, placement.ranks);
    if (command.script) run.remarks.push_back(*command.script + " is not run: keel does the training itself.");
    const LocalDevice device(run, placement);
    World world(placement, device.where());
    Liveness liveness;
    const RankContext context{run, placement, device, world, output.observer(), liveness};
    ExitStatus status = ExitStatus::done;
    try {
      choose_layout_together(run, context);
      command.trains ? train_within_plan(context) : evaluate_run(context, command.untrained);
    } catch (const SharedError& error) {
      status = output.report_shared(error);
    }
    world.shut_down();
    return status;
  } catch (const std::exception&) {
    return output.report_own(current_error());
  }
}

Error current_error() {
  constexpr const char* out_of_memory =
      "out of memory. Lower train.micro_batch or data.seq_length, set memory.recompute, or shard over more ranks with "
      "parallel.zero.";
  try {
    throw;
  } catch (const Error& error) {
    return error;
  } catch (const std::bad_alloc&) {
    return {ExitStatus::does_not_fit, out_of_memory};
  } catch (const c10::OutOfMemoryError&) {
    return {ExitStatus::does_not_fit, std::string("the device is ") + out_of_memory};
  } catch (const c10::Error& error) {
    return failure("{}", error.what_without_backtrace());
  } catch (const std::exception& error) {
    return failure("{}", error.what());
  }
}

}  // namespace keel
