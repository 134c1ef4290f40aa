#include "run/precision.h"

#include <ranges>

#include "checkpoint/checkpoint_folders.h"
#include "checkpoint/manifest.h"
#include "config/settings.h"
#include "device/accelerator.h"

namespace keel {
namespace {

constexpr SettingKey precision_key = "train.precision";
constexpr const char* automatic_origin = "auto, ";

struct PrecisionChoice {
  Precision precision;
  std::string reason;
};

/// What is wrong with the folder or a checkpoint is reported when the run opens them.
std::optional<PrecisionChoice> stored_precision(const fs::path& output) try {
  const fs::path parent = output / checkpoints_name;
  const std::vector<std::int64_t> steps = list_checkpoints(parent);
  for (const std::int64_t step : std::views::reverse(steps)) {
    try {
      return PrecisionChoice{read_manifest_outline(checkpoint_folder(parent, step)).label.precision,
                             "as in the run's checkpoint"};
    } catch (const Error&) {
      continue;
    }
  }
  return std::nullopt;
} catch (const fs::filesystem_error&) {
  return std::nullopt;
}

PrecisionChoice device_precision(const RunFile& run, std::optional<bool> is_accelerator) {
  if (is_accelerator.value_or(false)) return {Precision::bf16, "for that hardware"};
  const std::optional<DeviceChoice> device = is_accelerator ? std::nullopt : find_device(run);
  if (!device) return {Precision::fp32, "for a CPU"};
  const DeviceKind& kind = *device->kind;
  if (device->has_bf16()) return {Precision::bf16, "for this " + kind.noun};
  return {Precision::fp32, fmt::format("as this {} has no bf16", kind.noun)};
}

}  // namespace

void settle_precision(RunFile& run, const PrecisionTarget& target) {
  if (run.config.train.precision != Precision::automatic) return;
  std::optional<PrecisionChoice> choice = target.resumes ? stored_precision(run.config.output.dir) : std::nullopt;
  if (!choice) choice = device_precision(run, target.is_accelerator);
  run.config.train.precision = choice->precision;
  run.origins[precision_key] = automatic_origin + choice->reason;
}

bool precision_was_chosen(const RunFile& run) {
  return run.is_given(precision_key) && run.origins.at(precision_key).starts_with(automatic_origin);
}

std::string describe_precision(const RunFile& run) {
  const std::string name = precision_name(run.config.train.precision);
  return (precision_was_chosen(run) ? fmt::format("{} ({})", name, run.origins.at(precision_key)) : name) +
         (run.config.train.fp8 ? " with FP8 products" : "");
}

}  // namespace keel
