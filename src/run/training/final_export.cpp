#include "run/training/final_export.h"

#include "base/text.h"
#include "checkpoint/export/model_export.h"

namespace keel {

void export_final_model(const RankContext& context, const TrainingJob& job, const OutputFolder& output,
                        bool has_trained) {
  const bool is_adapter = output.holds_adapter();
  // As in PEFT, an adapter keeps its master weights.
  const Precision precision = is_adapter ? Precision::fp32 : job.config.train.precision;
  const std::string is_current = context.world.from_first(
      [&] { return last_export(output.model()) == Exported{job.data.total_steps, precision} ? "yes" : ""; });
  if (has_trained || is_current.empty()) {
    context.world.together([&] {
      if (has_trained || !context.world.is_first()) return;
      // train.steps may have been lowered to this checkpoint's.
      output.record_settings(job.config);
      MetricsLog(job.config.output, job.data.total_steps).finish();
    });
    // A signal that came with the last update does not keep a small model from being written.
    const auto earliest_stop = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    const auto should_stop = [&] {
      return context.liveness.is_asked_to_stop() && std::chrono::steady_clock::now() > earliest_stop;
    };
    // No earlier checkpoint may stand in for the last.
    const Checkpoint last =
        open_checkpoint(checkpoint_folder(output.checkpoints(), job.data.total_steps), context.world);
    context.world.together([&] { output.require_held(); });
    const ExportOptions options{.precision = precision,
                                .adapters_only = is_adapter,
                                .should_stop = should_stop,
                                .folder_name = output.reword(output.model().string())};
    if (!export_model(last, output.model(), options, context.world, output.reporter())) {
      return context.observer.note("Stopped in the export, after the last update was saved. To finish, run it again.");
    }
  }
  if (!has_trained) {
    output.reporter().note(
        fmt::format("Nothing was trained, as the run had already reached its end. To go on, raise {}.",
                    job.config.train.steps ? context.run.cite("train.steps") : context.run.cite("train.epochs")));
  }
  output.reporter().note(fmt::format("Finished {}. The {} is in {}", counted(job.data.total_steps, "update"),
                                     is_adapter ? "adapter" : "model", output.model().string()));
}

}  // namespace keel
