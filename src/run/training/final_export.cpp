#include "run/training/final_export.h"

#include "base/text.h"
#include "checkpoint/chosen_checkpoint.h"
#include "checkpoint/export/model_export.h"

namespace keel {
namespace {

void report_ending(const RunFile& run, const TrainingJob& job, const OutputFolder& output, const Ending& ending,
                   bool has_trained) {
  Reporter& reporter = output.reporter();
  if (ending.last_step < job.data.total_steps) {
    reporter.note(
        fmt::format("The run has ended early, as it no longer lowers the evaluation's loss. To go on, raise {}.",
                    run.cite("eval.patience")));
  } else if (!has_trained) {
    reporter.note(fmt::format("Nothing was trained, as the run had already reached its end. To go on, raise {}.",
                              job.config.train.steps ? run.cite("train.steps") : run.cite("train.epochs")));
  }
  const std::string choice =
      job.config.output.best ? fmt::format(" of update {}, which has the lowest eval_loss,", ending.result_step) : "";
  reporter.note(fmt::format("Finished {}. The {}{} is in {}", counted(ending.last_step, "update"),
                            output.holds_adapter() ? "adapter" : "model", choice, output.model().string()));
}

}  // namespace

void export_final_model(const RankContext& context, const TrainingJob& job, const OutputFolder& output,
                        const Ending& ending, bool has_trained) {
  const bool is_adapter = output.holds_adapter();
  // As in PEFT, an adapter keeps its master weights.
  const Precision precision = is_adapter ? Precision::fp32 : job.config.train.precision;
  const std::string is_current = context.world.from_first([&] {
    output.require_held();
    record_chosen_step(output.path(), ending.result_step, ending.last_step);
    return last_export(output.model()) == Exported{ending.result_step, precision} ? "yes" : "";
  });
  if (has_trained || is_current.empty()) {
    context.world.together([&] {
      if (has_trained || !context.world.is_first()) return;
      // train.steps may have been lowered to this checkpoint's.
      output.record_settings(job.config);
      MetricsLog(job.config.output, ending.last_step).finish();
    });
    // A signal that came with the last update does not keep a small model from being written.
    const auto earliest_stop = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    const auto should_stop = [&] {
      return context.liveness.is_asked_to_stop() && std::chrono::steady_clock::now() > earliest_stop;
    };
    // If it is damaged, no other may stand in for it.
    const Checkpoint result =
        open_checkpoint(checkpoint_folder(output.checkpoints(), ending.result_step), context.world);
    context.world.together([&] { output.require_held(); });
    const ExportOptions options{.precision = precision,
                                .adapters_only = is_adapter,
                                .should_stop = should_stop,
                                .folder_name = output.reword(output.model().string())};
    if (!export_model(result, output.model(), options, context.world, output.reporter())) {
      return context.observer.note("Stopped in the export, after the last update was saved. To finish, run it again.");
    }
  }
  report_ending(context.run, job, output, ending, has_trained);
}

}  // namespace keel
