#include "methods/methods.h"
#include "nn/head/output_layer.h"

namespace keel {
namespace {

/// Pre-training and supervised fine-tuning. Every token has the same weight, which is known beforehand, so the head
/// needs only one sweep.
class Sft final : public Method {
 public:
  MethodTraits traits() const override { return {.mean = MethodTraits::Mean::over_tokens, .is_cross_entropy = true}; }
  HeadFunction update(MethodStep& /*step*/) const override { return ops::cross_entropy; }
};

}  // namespace

std::unique_ptr<Method> make_sft(const HfConfig& /*options*/) { return std::make_unique<Sft>(); }

}  // namespace keel
