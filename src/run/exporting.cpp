#include "run/exporting.h"

#include "checkpoint/adapters.h"
#include "checkpoint/chosen_checkpoint.h"
#include "checkpoint/export/model_export.h"
#include "train/output/output_folder.h"

namespace keel {

bool export_run(const ExportRequest& request, Reporter& reporter) {
  const fs::path& source = request.source;
  if (!is_free_for_export(request.destination))
    throw bad_input("{} already exists. Give a new or empty folder.", request.destination.string());
  const World world({}, at::kCPU);
  const std::optional<Checkpoint> checkpoint =
      is_checkpoint_folder(source) ? open_checkpoint(source, world) : open_chosen_checkpoint(source, world, reporter);
  if (!checkpoint)
    throw bad_input("{} holds no checkpoint. Give a run's output folder, or one folder of its checkpoints/.",
                    source.string());
  const bool has_adapters = !Adapters(*checkpoint).empty();
  if (!has_adapters && (request.merges || request.adapters_only)) {
    throw bad_input("{} was not trained with `lora`, so it has no adapters. Leave out --{}.",
                    checkpoint->folder().string(), request.merges ? "merge" : "adapter");
  }
  ExportOptions options{
      .precision = request.precision.value_or(request.adapters_only ? Precision::fp32 : checkpoint->label().precision),
      .file_bytes = request.file_bytes,
      .adapters_only = request.adapters_only};
  if (request.watch_for_stop) options.should_stop = request.watch_for_stop();
  if (!export_model(*checkpoint, request.destination, options, world, reporter)) return false;
  reporter.note(fmt::format("Exported {} to {}{}", checkpoint->folder().string(), request.destination.string(),
                            has_adapters && !request.adapters_only ? ", with its adapters merged in" : ""));
  return true;
}

}  // namespace keel
