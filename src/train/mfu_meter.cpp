#include "train/mfu_meter.h"

#include "nn/tuning/lora.h"

namespace keel {
namespace {

/// The products that give the block's gradients of weights, and all of its adapters', over those of its forward pass.
double weight_gradient_work(const ModelBlock& block) {
  const auto size = [](const Parameter* parameter) { return static_cast<double>(volume(parameter->spec.box)); };
  double all = 0;
  double trained = 0;
  double adapters = 0;
  for (const Parameter* parameter : block.parameters) {
    if (!holds_matrices(parameter->spec)) continue;
    all += size(parameter);
    if (!parameter->spec.is_frozen) trained += size(parameter);
    if (is_adapter_factor(parameter->spec.name) && !is_token_rows(parameter->spec.name)) adapters += size(parameter);
  }
  return all > adapters ? (trained + 2 * adapters) / (all - adapters) : 0;
}

}  // namespace

MfuMeter::MfuMeter(const Model& model, double peak_rate, bool trains) : peak_rate_(peak_rate) {
  bool has_backward = false;
  for (const ModelBlock& entry : model.blocks) {
    has_backward = has_backward || (trains && entry.is_trained());
    const BlockTraits traits = entry.block->traits();
    // A multiply-add is two operations. The output layer sees only the labelled tokens.
    const double passes = has_backward ? 2 + weight_gradient_work(entry) : 1;
    (&entry == &model.blocks.back() ? per_target_ : per_token_) += 2 * passes * traits.cost;
    per_key_[traits.window] += 2 * (has_backward ? 3 : 1) * traits.cost_per_key;
  }
}

double MfuMeter::operations(SampleSize sample) const {
  const double tokens = sample.tokens;
  double total = tokens * per_token_ + sample.targets * per_target_;
  for (const auto& [window, cost] : per_key_) {
    const double reach = window > 0 ? std::min(tokens, static_cast<double>(window)) : tokens;
    total += cost * reach * (tokens - reach / 2);
  }
  return total;
}

double MfuMeter::of(std::span<const SampleSize> samples, std::int64_t targets, double seconds) const {
  if (peak_rate_ <= 0 || seconds <= 0) return 0;
  double total = static_cast<double>(targets) * per_target_;
  for (const SampleSize& sample : samples) total += operations({.tokens = sample.tokens});
  return total / seconds / peak_rate_;
}

}  // namespace keel
