#include "compat/tools.h"

namespace keel {

void import_scaler_defaults(const Section& file, LossScalerOf tool) {
  Draft& draft = file.draft();
  if (!draft.takes_defaults) return;
  const std::string origin = default_origin + (file.file().empty() ? "those flags" : file.file());
  // Only then is it known whether the run is in fp16, and whose scaler it would have.
  draft.after_overrides([&draft, tool, origin](RunFile& run) {
    const bool is_dynamic = run.config.train.precision == Precision::fp16 && run.config.loss_scaling.fixed == 0;
    // DeepSpeed brings its own scaler, whose defaults are keel's.
    if (!is_dynamic || draft.deepspeed_file || draft.framework == "deepspeed") return;
    const auto fill = [&](SettingKey key, const char* value) {
      if (!run.is_given(key)) run.assign(key, Node::scalar(value), origin);
    };
    if (tool == LossScalerOf::megatron || draft.framework == "megatron_lm")
      return fill("loss_scaling.initial", "4294967296");
    fill("loss_scaling.window", "2000");
    fill("loss_scaling.hysteresis", "1");
  });
}

}  // namespace keel
