#pragma once

#include <memory>
#include <optional>
#include <string>

#include "nn/attention/rotary.h"
#include "nn/linear/linear.h"
#include "nn/ops.h"

// The norm and the branches from which keel's layers are made. A spec says what a layer is and what a checkpoint calls
// it; the layer declares its parameters from that, split over the tensor ranks.
namespace keel {

class AttentionHeads;
class HeadPreparation;
struct HeldExperts;
class Router;
struct SharedExpert;

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::rms;  ///< RMSNorm, or LayerNorm, which has a bias.
  double eps = 0;
  bool is_zero_centred = false;  ///< It multiplies by 1 + weight, and the weight starts at 0.
};

ops::NormWeights declare_norm(ModelBuilder& builder, const NormSpec& spec, std::int64_t width);
/// An RMSNorm that each tensor rank applies to its own heads, one by one.
ops::NormWeights declare_head_norm(ModelBuilder& builder, const NormSpec& spec, std::int64_t head_size);

struct FeedForwardSpec {
  std::int64_t width = 0;
  Activation activation = Activation::silu;
  LinearSpec activated;                  ///< Llama's gate_proj, or a plain MLP's first layer.
  std::optional<LinearSpec> multiplier;  ///< up_proj. It makes the layer gated: SwiGLU, with `silu`.
  LinearSpec output;                     ///< down_proj
};

/// An MLP. A tensor rank computes a share of its width.
class FeedForward : public Branch {
 public:
  FeedForward(ModelBuilder& builder, const FeedForwardSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const FeedForwardSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  Activation activation_;
  bool is_gated_;
  MergedLinear inputs_;
  JoiningLinear output_;
};

/// DeepSeek's routing. Each expert's score is a sigmoid, and they are ranked by score plus bias. A token's experts come
/// from the `top_groups` of the `groups` whose best two rank highest.
struct SigmoidRouting {
  std::string bias;  ///< Its name. It follows the experts' loads if the run asks.
  std::int64_t groups = 1;
  std::int64_t top_groups = 1;
  double scale = 1;  ///< Of the weights.
};

struct RouterSpec {
  LinearSpec linear;
  std::int64_t experts = 0;
  std::int64_t top = 0;                      ///< Each token goes to its top-k experts.
  bool normalises = true;                    ///< Their weights add up to 1.
  double balance_loss = 0;                   ///< The auxiliary loss's weight, unless the run gives one.
  std::optional<SigmoidRouting> sigmoid;     ///< Otherwise the scores are a softmax.
  std::optional<std::string> expert_scales;  ///< The name of a trained factor for each expert's weight.
};

/// An expert to which every token goes.
struct SharedExpertSpec {
  FeedForwardSpec mlp;             ///< It is gated, and its output has no bias.
  std::optional<LinearSpec> gate;  ///< With one output, whose sigmoid weighs it.
};

/// A feed-forward layer of routed experts. An all-to-all takes each token to the ranks that hold its experts.
class MixtureOfExperts : public Branch {
 public:
  /// `expert` is gated. In its names, "{}" stands for the expert's number.
  MixtureOfExperts(ModelBuilder& builder, const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden,
                   const std::optional<SharedExpertSpec>& shared = {});
  static BranchTraits traits(const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden,
                             const std::optional<SharedExpertSpec>& shared = {});
  Tensor operator()(const Pass& pass, const Features& features) const override;
  /// For a router that reads other features than the experts do. It leaves out any shared expert.
  Tensor operator()(const Pass& pass, const Features& features, const Features& for_router) const;

 private:
  /// This tensor rank's terms, of inputs with all rows. `for_router` is optional.
  Tensor run_experts(const Pass& pass, const Features& x, const Features& for_router) const;

  std::shared_ptr<const Router> router_;
  std::shared_ptr<const HeldExperts> held_;
  std::shared_ptr<const SharedExpert> shared_;  // optional
};

struct AttentionSpec {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;  ///< Fewer than `heads` is grouped-query attention (GQA).
  std::int64_t head_size = 0;
  double scale = 0;
  std::int64_t window = 0;  ///< 0 for none
  double dropout = 0;
  std::shared_ptr<const Rotary> rotary;  ///< optional
  LinearSpec query;
  LinearSpec key;
  LinearSpec value;
  LinearSpec output;
  /// RMSNorm on each head, before the rotation.
  std::optional<NormSpec> query_norm;
  std::optional<NormSpec> key_norm;
  bool causal = true;
  bool norms_span_heads = false;               ///< Those norms are over all heads at once.
  std::shared_ptr<const Rotary> query_rotary;  ///< If the queries' differs from the keys'.
  double soft_cap = 0;                         ///< If above 0, scores go through soft_cap * tanh(score / soft_cap).
  /// The name of a logit for each head that joins the softmax's denominator alone.
  std::optional<std::string> sinks;
  /// `query` gives each head a gate after its query, whose sigmoid multiplies the head's result.
  bool is_gated = false;
};

/// The KV cache: the keys and the values of the tokens so far, for this rank's heads.
class KvCache {
 public:
  KvCache(ModelBuilder& builder, std::int64_t kv_heads, std::int64_t head_size);
  /// When generating, it stores the new rows and puts all in their place. Otherwise it does nothing.
  void extend(const Pass& pass, Tensor& key, Tensor& value) const;

 private:
  const GenerationState* keys_;
  const GenerationState* values_;
};

/// Self-attention within each document. A tensor rank computes a share of the heads.
class SelfAttention : public Branch {
 public:
  SelfAttention(ModelBuilder& builder, const AttentionSpec& spec, std::int64_t hidden);
  static BranchTraits traits(const AttentionSpec& spec, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& x) const override;

 private:
  /// Views of a tensor like the projections' result.
  struct Parts {
    Tensor query;
    Tensor key;
    Tensor value;
    Tensor gate;  // optional
  };

  Parts parts_of(const Tensor& projected) const;
  /// Moves the gates from between the queries to behind them, or back.
  void move_gates(const Pass& pass, const Tensor& projected, bool back) const;

  bool is_gated_;
  MergedLinear inputs_;
  std::shared_ptr<const HeadPreparation> query_;
  std::shared_ptr<const HeadPreparation> key_;
  JoiningLinear output_;
  std::shared_ptr<const AttentionHeads> heads_;
  std::shared_ptr<const Rotary> turned_back_;  // if attention's backward kernel could undo it
  std::optional<KvCache> cache_;               // if it is causal
};

/// The key that sets a named place's dropout masks apart from all others.
std::uint32_t dropout_site(const std::string& name);

}  // namespace keel
