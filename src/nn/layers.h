#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>

#include "nn/linear/linear.h"
#include "nn/ops.h"

// The norm and the branches from which keel's layers are made. A spec says what a layer is and what a checkpoint calls
// it; the layer declares its parameters from that, split over the tensor ranks.
namespace keel {

struct HeldExperts;
class HfConfig;
class Router;

struct NormSpec {
  std::string name;
  NormKind kind = NormKind::rms;  ///< RMSNorm, or LayerNorm, which has a bias.
  double eps = 0;
};

ops::NormWeights declare_norm(ModelBuilder& builder, const NormSpec& spec, std::int64_t width);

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

struct RouterSpec {
  LinearSpec linear;
  std::int64_t experts = 0;
  std::int64_t top = 0;     ///< Each token goes to its top-k experts.
  bool normalises = true;   ///< Their weights add up to 1.
  double balance_loss = 0;  ///< The auxiliary loss's weight, unless the run gives one.
};

/// A feed-forward layer of routed experts. An all-to-all takes each token to the ranks that hold its experts.
class MixtureOfExperts : public Branch {
 public:
  /// `expert` is gated. In its names, "{}" stands for the expert's number.
  MixtureOfExperts(ModelBuilder& builder, const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden);
  static BranchTraits traits(const RouterSpec& router, const FeedForwardSpec& expert, std::int64_t hidden);
  Tensor operator()(const Pass& pass, const Features& features) const override;

 private:
  std::shared_ptr<const Router> router_;
  std::shared_ptr<const HeldExperts> held_;
};

/// Rotary position embedding (RoPE), with the scalings of config.json.
class Rotary {
 public:
  /// Reads transformers 4's `rope_theta` and `rope_scaling`, or transformers 5's `rope_parameters`.
  Rotary(const HfConfig& config, std::int64_t head_size, std::int64_t max_positions);

  /// Whether the angles hold only up to `max_positions`.
  bool is_length_bound() const { return length_bound_; }
  /// Turns each head of the strided x [rows, heads * head_size] by its row's position, or back, in place. It is for
  /// use inside an Operation.
  void turn(const Pass& pass, const Tensor& x, bool inverse) const;
  const Tensor& angles(const Pass& pass) const;

 private:
  void scale_like_llama3(const HfConfig& scaling, double length);
  void scale_like_yarn(const HfConfig& scaling, double length, std::int64_t max_positions, double theta);

  std::vector<float> frequencies_;  // [head_size / 2]
  double amplitude_ = 1;
  bool length_bound_ = false;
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
  /// The queries or the keys as attention takes them, and what their backward pass needs.
  struct Prepared {
    Tensor values;
    Tensor norm_input;
    Tensor norm_statistics;
  };

  /// Applies the norm and the rotation. With no norm, that overwrites x.
  Prepared prepare(const Pass& pass, const Tensor& x, const std::optional<ops::NormWeights>& norm) const;
  /// Replaces the gradient of the values by that of x.
  void pass_back(const Pass& pass, const Prepared& prepared, const std::optional<ops::NormWeights>& norm,
                 const Tensor& gradient) const;
  /// `projected` has the queries, keys and values side by side. They are used where they lie, and may be overwritten.
  Tensor attend(const Pass& pass, const Tensor& projected) const;
  /// The same with the keys and values of all context ranks, and then the output projection.
  Tensor attend_over_context(const Pass& pass, const Tensor& projected) const;
  Attention settings_for(const Pass& pass) const;
  /// Views of the three in such a tensor.
  std::array<Tensor, 3> parts_of(const Tensor& projected) const;

  std::int64_t head_size_;
  Attention settings_;
  std::shared_ptr<const Rotary> rotary_;
  MergedLinear inputs_;
  std::optional<ops::NormWeights> query_norm_;
  std::optional<ops::NormWeights> key_norm_;
  JoiningLinear output_;
  std::optional<KvCache> cache_;  // if it is causal
};

/// The key that sets a named place's dropout masks apart from all others.
std::uint32_t dropout_site(const std::string& name);

}  // namespace keel
