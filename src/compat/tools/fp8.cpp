// The other tools' FP8. A recipe that scales each tensor by its present values becomes train.fp8. One that keeps a
// history of scales, or state in 8 bits, is refused.
#include "compat/tools.h"

namespace keel {
namespace {

void turn_fp8_on(Draft& draft, const Value& source) {
  draft.set("train.fp8", "true", source);
  draft.remark(source.origin() +
               ": keel's FP8 is e4m3 with a scale for each row, and does not quantise the weights' gradients.");
}

}  // namespace

void import_accelerate_fp8(Section& file, const Value& source, const std::optional<Value>& backend) {
  if (backend && !is_among(backend->word(), "ao torchao"))
    throw backend->refuse("keel's FP8 is like torchao's, with no delayed scaling or 8-bit state. Remove the key.");
  turn_fp8_on(file.draft(), source);
  // Accelerate runs all else in bf16.
  file.draft().replace_default("train.precision", "bf16", file.file());
}

void import_megatron_fp8(Section& flags) {
  flags.refuse("fp4_format", "4-bit training");
  flags.refuse("fp8_hybrid fp8_e4m3", "delayed scaling", "Remove it, and set train.fp8=true instead.");
  if (const auto format = flags.take("fp8_format fp8"); format && !format->is_off()) {
    if (!is_among(format->word(), "e4m3 hybrid")) throw format->refuse("it must be e4m3 or hybrid.");
    const std::optional<Value> recipe = flags.take("fp8_recipe");
    if (!recipe)
      throw format->refuse("keel has no delayed scaling, which is the default recipe. Add --fp8-recipe blockwise.");
    if (!is_among(recipe->word(), "tensorwise blockwise mxfp8"))
      throw recipe->refuse("keel scales by the present values alone. Choose tensorwise, blockwise or mxfp8.");
    turn_fp8_on(flags.draft(), *format);
    flags.refuse("fp8_param_gather", "weights that are held in FP8");
    flags.refuse("fp8_dot_product_attention fp8_multi_head_attention", "attention in FP8");
    flags.refuse("first_last_layers_bf16", "choice of layers for FP8");
    flags.idle("fp8_margin fp8_interval fp8_amax_*", "they belong to delayed scaling");
    flags.harmless("no_fp8_wgrad num_layers_at_start_in_bf16 num_layers_at_end_in_bf16");
  }
  flags.idle("fp8_* no_fp8_wgrad", "fp8_format is not set");
}

}  // namespace keel
