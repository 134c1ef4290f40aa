#include "models/deepseek_parts.h"

namespace keel {
namespace {

SigmoidRouting read_groups(const HfConfig& config, const RouterSpec& router) {
  for (const auto& [field, known] : {std::pair{"scoring_func", "sigmoid"}, {"topk_method", "noaux_tc"}}) {
    if (config.text(field, known) != known) throw config.refuse(field, fmt::format("this family has only {}.", known));
  }
  const std::int64_t groups = config.size("n_group");
  const std::int64_t top_groups = config.size("topk_group");
  if (router.experts % groups != 0 || router.experts < 2 * groups)
    throw config.refuse("n_group",
                        fmt::format("it must cut the {} experts into equal groups of two or more.", router.experts));
  if (top_groups > groups || top_groups * (router.experts / groups) < router.top)
    throw config.refuse("topk_group",
                        fmt::format("it must be at most n_group, and leave a token {} experts.", router.top));
  return {.groups = groups, .top_groups = top_groups, .scale = config.positive("routed_scaling_factor")};
}

}  // namespace

DeepseekExperts::DeepseekExperts(const HfConfig& config, const LlamaParts& parts)
    : parts_(parts),
      width_(config.size("moe_intermediate_size")),
      shared_(config.size("n_shared_experts", 1)),
      dense_layers_(config.integer("first_k_dense_replace", 0)),
      prediction_layers_(config.integer("num_nextn_predict_layers", 0, config.integer("num_mtp_layers", 0, 1))),
      // transformers gives them no auxiliary loss.
      router_(parts.router(/*default_top=*/8, width_, /*sparse_layers=*/0)) {
  if (config.size("moe_layer_freq", 1) != 1)
    throw config.refuse("moe_layer_freq", "all later layers have experts. It must be 1.");
  if (shared_ > router_.experts) throw config.refuse("n_shared_experts", "no model has more than it has routed ones.");
  router_.normalises = !config.is_null("norm_topk_prob") && config.flag("norm_topk_prob", true);
  router_.sigmoid = read_groups(config, router_);
}

void DeepseekExperts::add_to(DecoderLayerSpec& layer, std::int64_t number) const {
  if (number < dense_layers_) return;
  layer.router.emplace(router_).linear = parts_.linear(number, "mlp.gate");
  layer.router->sigmoid->bias = parts_.name_in(number, "mlp.gate.e_score_correction_bias");
  layer.feed_forward = parts_.gated_mlp(number, "mlp.experts.{}", width_);
  layer.shared_expert = {parts_.gated_mlp(number, "mlp.shared_experts", shared_ * width_)};
}

void DeepseekExperts::carry_prediction_layers(Architecture& model) const {
  for (std::int64_t later = 0; later < std::min(prediction_layers_, model.layers); ++later)
    model.carried.push_back(parts_.name_in(model.layers + later, ""));
}

}  // namespace keel
